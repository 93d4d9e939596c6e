"""One compiled plan of an executable, with the stored values that it runs on."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from stitchwork.compiler.constant_folding import Folded
from stitchwork.compiler.plan import compile_plan
from stitchwork.compiler.program import Program
from stitchwork.graph.sources import Stored
from stitchwork.loops.integers import Sizes
from stitchwork.runtime.binding import Binding
from stitchwork.runtime.context import Context
from stitchwork.runtime.destinations import Destinations
from stitchwork.runtime.placement import Placement
from stitchwork.runtime.prologue import provide
from stitchwork.runtime.stored_plans.store import compiled
from stitchwork.storage.array import Array
from stitchwork.storage.cell import VariableCell


class Routine:
    def __init__(self, program: Program, context: Context) -> None:
        plan, self.codes = compiled(program, context.backend, compile_plan)
        self.plan, self.device, self.arenas = plan, context.device, context.arenas
        cells = {b: op.cell for b, op in plan.sources.items() if isinstance(op, Stored)}
        folded = {b: op for b, op in plan.sources.items() if isinstance(op, Folded)}
        foldings = provide(folded.values(), context, plan.assigned)

        self.variables = {b: cell for b, cell in cells.items() if isinstance(cell, VariableCell)}
        self.fixed = {
            b: cell.on(self.device) for b, cell in cells.items() if b not in self.variables
        }
        self.fixed |= {b: foldings[op.recipe].values[op.recipe] for b, op in folded.items()}
        self.foldings = list(dict.fromkeys(foldings.values()))
        self.changing = [folding for folding in self.foldings if folding.variables]
        with context.turn:
            for folding in self.foldings:
                folding.refresh()
        self._placement: Placement | None = None

    def bind(self, sizes: Sizes, values: Sequence[Array]) -> Binding:
        """`values` are those of the variables."""
        placement, variables = self._placement, dict(zip(self.variables, values, strict=True))
        if placement is None or not placement.serves(sizes, variables):
            placement = self._placement = Placement(self.plan, sizes, variables | self.fixed)
        return Binding(placement, self.codes, self.device, sizes)


class BoundRoutine:
    """A routine at one set of sizes. It binds anew if a variable has been to another device."""

    def __init__(self, routine: Routine, sizes: Sizes) -> None:
        self.routine, self.sizes = routine, sizes
        self._binding: Binding | None = None
        self._variables: list[Array] = []

    def run(self, feeds: Sequence[int], out: Destinations | None = None) -> tuple[Array, ...]:
        """Call it during the context's turn."""
        routine = self.routine
        for folding in routine.changing:
            folding.refresh()
        binding = self._binding
        if binding is None or routine.variables:
            binding = self._current_binding()
        results = out.arrays_for(binding.result_types) if out else binding.new_results()
        for cell in routine.plan.assigned:
            cell.version += 1
        binding.run(feeds, results, routine.arenas)
        return results

    def _current_binding(self) -> Binding:
        routine = self.routine
        variables = [cell.on(routine.device) for cell in routine.variables.values()]
        if self._binding is None or any(map(operator.is_not, variables, self._variables)):
            self._binding, self._variables = routine.bind(self.sizes, variables), variables
        return self._binding
