"""Makes a failing program smaller, for as long as it fails in the same way."""

import ast
import copy


def _replacements(node):
    """What may stand in the place of a node: nothing, or one of its parts."""
    if isinstance(node, ast.stmt):
        return [[], *(getattr(node, part) for part in ("body", "orelse") if getattr(node, part, None))]
    if isinstance(node, ast.List | ast.Tuple) and len(node.elts) > 1:
        return [type(node)(node.elts[:at] + node.elts[at + 1 :]) for at in range(len(node.elts))]
    if isinstance(node, ast.Call):
        return [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
    if isinstance(node, ast.BinOp | ast.Subscript | ast.Compare):
        return [item for item in ast.iter_child_nodes(node) if isinstance(item, ast.expr)]
    return []


def _edited(tree, number, replacement):
    class Editor(ast.NodeTransformer):
        def visit(self, node):
            return replacement if node is target else self.generic_visit(node)

    tree = copy.deepcopy(tree)
    target = [*ast.walk(tree)][number]
    return ast.unparse(Editor().visit(tree))


def shrink(source, outcome):
    """`outcome(source)` says how a program fails. The parts nearest the root go first."""
    wanted, tree, number = outcome(source), ast.parse(source), 2
    while number < len(nodes := [*ast.walk(tree)]):
        candidates = (_edited(tree, number, item) for item in _replacements(nodes[number]))
        if smaller := next((text for text in candidates if outcome(text) == wanted), None):
            tree = ast.parse(smaller)
        else:
            number += 1
    return ast.unparse(tree)
