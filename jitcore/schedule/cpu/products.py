"""What is done to the products of a program before its stages are shared out."""

from __future__ import annotations

from jitcore.ir.stage import as_product
from jitcore.ir.statement import Block, all_statements, map_statements
from jitcore.schedule.cpu.chains import fuse_chains
from jitcore.schedule.cpu.deep import split_deep_products
from jitcore.schedule.cpu.groups import without_groups
from jitcore.schedule.cpu.narrowing import narrow_operands
from jitcore.schedule.cpu.product_loops import join_product_loops
from jitcore.schedule.cpu.symmetry import halve_symmetric
from jitcore.schedule.cpu.winograd import transform_convolutions
from jitcore.target import CpuTarget


def prepare_products(body: Block, target: CpuTarget) -> Block:
    """Needs flat memory."""
    if not any(map(as_product, all_statements(body))):
        return body
    body = map_statements(join_product_loops(body), without_groups)
    body = map_statements(narrow_operands(body), halve_symmetric)
    body = fuse_chains(split_deep_products(body, target), target)
    return transform_convolutions(body, target)
