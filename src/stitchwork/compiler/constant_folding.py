"""Takes what is the same in every run out of a program, for the prologue to compute."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stitchwork.compiler.backend import Claimed, HostOp
from stitchwork.compiler.inlining import is_transparent
from stitchwork.compiler.nested import Nested
from stitchwork.compiler.program import Feed, PassGraph, Program
from stitchwork.graph.composite import Composite
from stitchwork.graph.node import Operation
from stitchwork.graph.op import Op, Primitive
from stitchwork.graph.site import Site
from stitchwork.graph.sources import Stored
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.loops.expr import Expr, walk
from stitchwork.loops.integers import Symbol
from stitchwork.ops.quantization import Decode
from stitchwork.ops.views import Broadcast, Reshape
from stitchwork.storage.cell import VariableCell


class Recipe(Expr):
    """How an invariant tensor is computed. Being interned, it names that value across plans."""

    def __init__(self, op: Op, output: int, *ingredients: Recipe) -> None:
        super().__init__("recipe", *ingredients)
        self.op, self.output = op, output


@dataclass(frozen=True, eq=False)
class Folded(Op):
    """A value that the prologue provides."""

    recipe: Recipe
    type: TensorType
    sites: Mapping[Recipe, Site]
    """Of the recipe and of all its ingredients."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (self.type,)


def is_invariant(op: Op, assigned: Collection[VariableCell]) -> bool:
    """Whether the op gives the same in every run, as long as its inputs do."""
    if isinstance(op, Feed | HostOp | Nested) or (isinstance(op, Stored) and op.cell in assigned):
        return False
    return not (op.communicates or _mentions_symbol(op))


def invariant_tensors(program: Program) -> set[Tensor]:
    invariant: set[Tensor] = set()
    for node in program.nodes:
        is_foldable = len(node.outputs) == 1 or isinstance(node.op, Composite | Claimed)
        if (
            is_foldable
            and invariant.issuperset(node.inputs)
            and is_invariant(node.op, program.assigns)
        ):
            invariant.update(node.outputs)
    return invariant


def worth_keeping(program: Program, steady: set[Tensor], source: type[Op]) -> set[Tensor]:
    """Those `steady` tensors that come from a `source`, and are better read than computed."""
    reads_memory: set[Tensor] = set()
    for node in program.nodes:
        if isinstance(node.op, source) or not reads_memory.isdisjoint(node.inputs):
            reads_memory.update(steady.intersection(node.outputs))

    # A view is free to read through, unless it gives a claimed op the layout that it asked for.
    laid_out: set[Tensor] = set()
    for node in reversed(program.nodes):
        is_passed_on = isinstance(node.op, Reshape | Broadcast) and node.outputs[0] in laid_out
        if isinstance(node.op, Claimed) or is_passed_on:
            laid_out.update(node.inputs)

    return {
        y
        for y in reads_memory - _decoded(program)
        if not isinstance(y.node.op, source | Reshape | Broadcast)
        and (y in laid_out or not is_transparent(y.node))
    }


def _decoded(program: Program) -> set[Tensor]:
    """What comes of narrow codes with no sum on the way. Keeping it would undo their saving."""
    decoded: set[Tensor] = set()
    for node in program.nodes:
        op, shapes = node.op, (x.extents for x in node.inputs)
        if isinstance(op, Decode) and op.code_type.bits < 32:
            decoded.update(node.outputs)
        elif decoded.isdisjoint(node.inputs) or isinstance(op, Claimed):
            continue
        elif isinstance(op, Primitive) and op.inner_shape(*shapes) is None:
            decoded.update(node.outputs)
    return decoded


def fold_constants(program: Program) -> Program:
    invariant = invariant_tensors(program)
    recipes: dict[Tensor, Recipe] = {}
    for node in program.nodes:
        for k, y in enumerate(node.outputs):
            if y in invariant:
                recipes[y] = Recipe(node.op, k, *(recipes[x] for x in node.inputs))
    chosen, graph = worth_keeping(program, invariant, Stored), PassGraph()
    sites = {recipe: y.node.site for y, recipe in recipes.items()}

    def fold(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if chosen.isdisjoint(node.outputs):
            return None
        return [graph._source(Folded(recipes[y], y.type, sites)) for y in node.outputs]

    return program.rewrite(graph, fold)


def program_for(values: Sequence[Folded]) -> Program:
    graph = PassGraph()
    add = functools.cache(graph._add)
    made: dict[Expr, Tensor] = {}
    for value in values:
        for recipe in walk([value.recipe], made.__contains__):
            assert isinstance(recipe, Recipe)
            if recipe not in made:
                graph.site, ingredients = value.sites[recipe], [made[x] for x in recipe.children]
                made[recipe] = add(recipe.op, *ingredients).outputs[recipe.output]
    return Program(tuple(made[value.recipe] for value in values), {})


def _mentions_symbol(value: Any) -> bool:
    if isinstance(value, Expr):
        return any(isinstance(node, Symbol) for node in walk([value]))
    if dataclasses.is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    elif isinstance(value, dict):
        value = tuple(value.values())
    elif isinstance(value, slice):
        value = value.start, value.stop
    return isinstance(value, tuple) and any(map(_mentions_symbol, value))
