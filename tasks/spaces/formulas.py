"""The formulas of `--derive`, which are in the language of `--where`."""

import ast
import math
from collections.abc import Iterator
from typing import Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.spaces.columns import ABSENT
from sweepery.tasks.spaces.space import Space, deriving
from sweepery.tasks.stand_ins import describe_params
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import column_of
from sweepery.tasks.tables.nested import root_of, with_nested
from sweepery.tasks.tables.operations import FUNCTIONS
from sweepery.tasks.tables.rows import Role, Rows
from sweepery.tasks.tables.where import Term, Where


class Formula(Where):
    """The expression that gives the parameter `name`."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        super().__init__(text)

    def add_to(self, space: Space) -> Space:
        roots = {name: root_of(name, space.names) for name in self.names}
        self._check_names([name for name, root in roots.items() if not root], space.names)
        reads = list(dict.fromkeys(filter(None, roots.values())))
        derived = deriving(space, self.name, reads, lambda points: self._values(points, reads), sources=reads)
        self.finish()
        return derived

    def _check_names(self, unknown: list[str], known: tuple[str, ...]) -> None:
        if unknown:
            advice = suggest(unknown[0], known).strip() or "Give it values, or write text in quotes."
            raise self._error(f"names {unknown[0]!r}, which is not a parameter", advice)

    def _values(self, points: Iterator[dict[str, Any]], reads: list[str]) -> list[Any]:
        rows = [[None if each is ABSENT else each for each in point.values()] for point in points]
        columns = {name: column_of([row[at] for row in rows]) for at, name in enumerate(reads)}
        table = with_nested(Rows(len(rows), columns, dict.fromkeys(reads, Role.PARAMETER)), self.names)
        self._check_names([name for name in self.names if name not in table.columns], tuple(table.columns))
        values = self._term(table.plain()).tolist()
        values *= len(rows) // len(values)  # a constant is a column of one cell
        self.finish()
        for row, value in zip(rows, values, strict=True):
            if value is None or (type(value) is float and not math.isfinite(value)):
                where = f" at {describe_params(dict(zip(reads, row, strict=True)))}" if reads else ""
                say(f"warning: --derive gives {self.name}={value}{where}.")
                break
        return values

    def _error(self, problem: str, advice: str) -> InputError:
        if advice.startswith("Write a condition"):
            advice = "Write a formula such as: dt=0.5/nx"
        problem = problem.replace("conditions", "formulas")
        return InputError(f'--derive "{self.name}={cells.brief(self.text, 200)}" {problem}. {advice}')

    def _condition(self, node: ast.AST, depth: int) -> Term:
        return super()._condition(node, depth) if depth else self._as_stored(node, depth)

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> Term:
        term = super()._call(name, arguments, depth)
        if name == "round" and len(arguments) == 1:  # an integer, as in Python: a count of steps must not be 10.0
            return lambda rows: FUNCTIONS["floor"].apply(term(rows))
        return term
