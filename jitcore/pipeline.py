"""Every pass from a graph to a loop program, in order."""

from __future__ import annotations

import sys
from typing import TypeVar

from jitcore.environment.options import debug_level
from jitcore.ir.graph import Graph
from jitcore.ir.loop import LoopProgram
from jitcore.ir.printer import Printer
from jitcore.ir.stage import StageProgram
from jitcore.ir.statement import For, If, While, contains
from jitcore.ir.verify import verify_graph, verify_loops, verify_stages
from jitcore.lower.alternate import alternate_buffers
from jitcore.lower.buffers import plan_buffers
from jitcore.lower.counters import free_counters
from jitcore.lower.fastmath import contract_products
from jitcore.lower.flatten import flatten_memory
from jitcore.lower.inline import inline_producers
from jitcore.lower.line_buffers import fold_pipelines
from jitcore.lower.merge import merge_stages
from jitcore.lower.overwrites import trim_overwritten
from jitcore.lower.parallelize import parallelize_loops
from jitcore.lower.scalars import tidy_scalars
from jitcore.lower.selections import mask_selections
from jitcore.lower.shared_passes import share_passes
from jitcore.lower.short_axes import join_short_axes
from jitcore.lower.small_arrays import scalarize_small_arrays
from jitcore.lower.stages import lower_stages
from jitcore.lower.time_tiles import tile_time_loops
from jitcore.schedule.cpu.layers import form_layers
from jitcore.schedule.cpu.program import schedule_cpu
from jitcore.target import CpuTarget, Target
from jitcore.transforms.decompose import decompose
from jitcore.transforms.simplify import simplify

Level = TypeVar("Level", Graph, StageProgram, LoopProgram)


def lower(graph: Graph, target: Target, fastmath: bool = False) -> LoopProgram:
    graph = _after("tracing", graph)
    graph = _after("decompose", decompose(graph))
    graph = _after("simplify", simplify(graph))
    stages = _after("lower_stages", lower_stages(graph))
    stages = _after("tidy_scalars", tidy_scalars(stages))
    stages = _after("free_counters", free_counters(stages))
    stages = _after("form_layers", form_layers(stages)) if isinstance(target, CpuTarget) else stages
    stages = _after("inline_producers", inline_producers(stages, not isinstance(target, CpuTarget)))
    stages = _after("mask_selections", mask_selections(stages))
    stages = _after("join_short_axes", join_short_axes(stages))
    stages = _after("merge_stages", merge_stages(stages, target.parallelism))
    if contains(stages.body, For, While, If):
        stages = _after("scalarize_small_arrays", scalarize_small_arrays(stages))
        stages = _after("parallelize_loops", parallelize_loops(stages, target.parallelism))
        stages = _after("merge_stages", merge_stages(stages, target.parallelism))
    if isinstance(target, CpuTarget):
        stages = _after("share_passes", share_passes(stages, target))
        stages = _after("alternate_buffers", alternate_buffers(stages))
        stages = _after("tile_time_loops", tile_time_loops(stages, target))
        stages = _after("fold_pipelines", fold_pipelines(stages, target))
        stages = _after("trim_overwritten", trim_overwritten(stages))
    else:
        from jitcore.schedule.gpu.program import reshape_for_gpu, schedule_gpu  # few processes need them

        stages = _after("reshape_for_gpu", reshape_for_gpu(stages, target))
    stages = _after("flatten_memory", flatten_memory(stages))
    stages = _after("contract_products", contract_products(stages)) if fastmath else stages
    loops = schedule_cpu(stages, target) if isinstance(target, CpuTarget) else schedule_gpu(stages, target)
    return _after("plan_buffers", plan_buffers(_after("schedule", loops)))


def _after(name: str, program: Level) -> Level:
    """JITCORE_DEBUG=1 verifies the IR after each pass, and 2 prints it too."""
    level = debug_level()
    if level == 2:
        print(
            f"# after {name}\n{program if isinstance(program, Graph) else Printer().program(program)}\n",
            file=sys.stderr,
        )
    if level:
        if isinstance(program, Graph):
            verify_graph(program)
        elif isinstance(program, StageProgram):
            verify_stages(program)
        else:
            verify_loops(program)
    return program
