"""The language of `--where`. Its text may come from the web: it is parsed and interpreted, never executed."""

import ast
import keyword
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np

from sweepery.tasks.base.outcomes import STATES
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.tables import cells, operations
from sweepery.tasks.tables.columns import Array, Column, column_of, dense
from sweepery.tasks.tables.comparable import Units, comparable
from sweepery.tasks.tables.operations import FUNCTIONS, calculate, cellwise, compare, families, truth
from sweepery.tasks.tables.previews import compares_as_text, have_one_form
from sweepery.tasks.tables.rows import Rows

MOST_CHARACTERS = 10_000
DEEPEST = 100

Term = Callable[[Rows], Column]

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = re.compile(
    rf"""(?P<literal>[rb]?(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\.?\d[\w.]*)
    | `(?P<quoted>(?:[^`]|``)*)` | (?P<name>{_NAME})(?P<call>\s*\()? | (?P<sign>&&?|\|\|?|~|!(?!=)|\s|\#)""",
    re.VERBOSE,
)
_SIGNS = {"&": " and ", "|": " or ", "~": " not ", "!": " not ", "#": "?"}
_WORDS = ("and", "or", "not", "in", "is")
_CONSTANTS = {"None": None, "True": True, "False": False, "true": True, "false": False}
_CONSTANTS_AND_NUMBERS: dict[str, Any] = _CONSTANTS | {"nan": math.nan, "inf": math.inf}
_TESTS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_EQUALITIES = (operator.eq, operator.ne)
_HINT = "Write a condition such as: lr < 0.1 and method == 'bfgs'"


def quote(name: str) -> str:
    """A column's name as it is written in an expression."""
    simple = re.fullmatch(_NAME, name) and name not in _CONSTANTS_AND_NUMBERS and not keyword.iskeyword(name)
    return name if simple else "`" + name.replace("`", "``") + "`"


class Where:
    """A condition on rows. Call `finish` after the last of them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        self._atoms: dict[str, tuple[bool, Any]] = {}  # by placeholder: whether it is a column; its name or value
        self._misfits: dict[ast.AST, str] = {}
        self._fits: set[ast.AST] = set()
        self._units = Units()
        self._alike: list[list[str]] = []  # columns, alone or compared with each other, that need one unit
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"--where has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it.")
        translated = _TOKEN.sub(self._translate, text).strip()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about escapes in the user's strings
                tree = ast.parse(translated, mode="eval").body
        except (SyntaxError, ValueError):
            lone = re.search(r"(?<![=!<>])=(?![=<>])", _TOKEN.sub("x", text))
            raise self._error("is not an expression", "To compare, write == and not =." if lone else _HINT) from None
        except (RecursionError, MemoryError):
            raise self._error("is nested too deeply", "Simplify it.") from None
        self._term = self._condition(tree, 0)

    def __call__(self, rows: Rows) -> Array:
        return np.broadcast_to(truth(self._term(rows)), rows.length)

    def finish(self) -> None:
        """Refuses an operation that suited no row. One chunk cannot tell, since a column may mix types."""
        for node, problem in self._misfits.items():
            if node not in self._fits:
                raise self._error(problem, "Write text in quotes, and numbers without.")
        for names in self._alike:
            if units := self._units.clash(*names):
                problem = f"meets numbers of different units in {' and '.join(names)}: {', '.join(units)}"
                raise self._error(problem, "Convert them to one.")

    def _error(self, problem: str, advice: str) -> InputError:
        return InputError(f'--where "{cells.brief(self.text, 200)}" {problem}. {advice}')

    def _translate(self, token: re.Match[str]) -> str:
        """Names become placeholders, so that `lambda` and `result.x` are columns and `µ` is not normalised."""
        if token["literal"]:
            return token[0]
        if token["sign"]:
            return _SIGNS.get(token[0][0], " ")  # as words, & and | bind more loosely than comparisons
        if token["name"] is None:
            return self._placeholder(True, token["quoted"].replace("``", "`"))
        name = token["name"]
        if name in _WORDS:
            return name + ("(" if token["call"] else "")
        if token["call"]:
            owner, _, function = name.rpartition(".")
            if function not in FUNCTIONS:
                advice = f"The functions are {', '.join(sorted(FUNCTIONS))}.{suggest(function, FUNCTIONS)}"
                raise self._error(f"calls {function!r}, which is unknown", advice)
            if token.string[: token.start()].endswith("."):
                return f"{function}("
            return f"{self._placeholder(True, owner)}.{function}(" if owner else f"{function}("
        if name in _CONSTANTS_AND_NUMBERS:
            return self._placeholder(False, _CONSTANTS_AND_NUMBERS[name])
        return self._placeholder(True, name)

    def _placeholder(self, is_column: bool, content: Any) -> str:
        placeholder = f"_{len(self._atoms)}"
        self._atoms[placeholder] = (is_column, content)
        return f" {placeholder} "

    def _atom(self, node: ast.AST) -> tuple[bool, Any] | None:
        return self._atoms.get(node.id) if isinstance(node, ast.Name) else None

    def _constant(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant) and type(node.value) in cells.SCALARS:
            return node.value
        if (atom := self._atom(node)) and not atom[0]:
            return atom[1]
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return tuple(map(self._constant, node.elts))
        if (
            isinstance(node, ast.UnaryOp)
            and isinstance(node.op, ast.USub)
            and not isinstance(node.operand, ast.UnaryOp)
        ):
            number = self._constant(node.operand)
            if type(number) in (int, float):
                return -number
        raise self._error("has something other than a plain value where one is needed", "Write text in quotes.")

    def _expect(self, node: ast.AST, column: Column, wanted: Collection[str], problem: str) -> Column:
        found = families(column)
        if found.intersection(wanted):
            self._fits.add(node)
        elif found and wanted:
            self._misfits[node] = problem.format(found=" and ".join(sorted(found)))
        return column

    def _typed(self, node: ast.AST, depth: int, wanted: Collection[str], problem: str) -> Term:
        term = self._compile(node, depth) if set(wanted) == {"numbers"} else self._as_stored(node, depth)
        return lambda rows: self._expect(node, term(rows), wanted, problem)

    def _looked_into(self, node: ast.AST, term: Term) -> Term:
        """Refuses the previews of objects, whose length and elements are not those of the objects."""

        def evaluate(rows: Rows) -> Column:
            if (column := term(rows)).preview is not None:
                for cell in column.data:
                    if type(cell) is cells.Preview:
                        problem = f"looks into {self._label(node)!r}, which holds objects such as {cells.brief(cell)}"
                        raise self._error(problem, "A table has only their previews. Filter by a number beside them.")
            return column

        return evaluate

    def _condition(self, node: ast.AST, depth: int) -> Term:
        """Refuses `x == 1 or 2` and `a > 1, b > 2`, which Python would take as true of every row."""
        if isinstance(node, ast.Constant | ast.Tuple | ast.List | ast.Set):
            raise self._error("has a value where a condition is needed", "Join whole conditions with and, or.")
        return self._as_stored(node, depth)

    def _label(self, node: ast.AST) -> str | None:
        """For a column or an element of one, its name in messages."""
        if isinstance(node, ast.Subscript):
            return f"{self._label(node.value) or ''}[{ast.unparse(node.slice)}]"
        return str(atom[1]) if (atom := self._atom(node)) and atom[0] else None

    def _compile(self, node: ast.AST, depth: int, convert: Callable[[Column], Column] = lambda column: column) -> Term:
        """For comparing and calculating: single numbers are unwrapped, and previews of objects are refused."""
        term = self._as_stored(node, depth)
        if (label := self._label(node)) is None:
            return term
        self._alike.append([label])

        def evaluate(rows: Rows) -> Column:
            column = convert(term(rows))
            self._units.note(label, column)
            return comparable(column, f'--where "{cells.brief(self.text, 200)}" names {label!r}')

        return evaluate

    def _need_one_unit(self, left: ast.AST, right: ast.AST) -> None:
        self._alike.append([label for label in map(self._label, (left, right)) if label])

    def _as_stored(self, node: ast.AST, depth: int) -> Term:
        if depth > DEEPEST:
            raise self._error("is nested too deeply", "Simplify it.")
        depth += 1
        if (atom := self._atom(node)) and atom[0]:
            name = atom[1]
            self.names.append(name)
            return lambda rows: rows[name]
        if atom or isinstance(node, ast.Constant | ast.Tuple | ast.List | ast.Set):
            constant = column_of([self._constant(node)])
            return lambda rows: constant
        match node:
            case ast.BoolOp(op, values):
                terms = [self._condition(value, depth) for value in values]
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return lambda rows: dense(reduce(join, (truth(term(rows)) for term in terms)))
            case ast.UnaryOp(ast.Not(), operand):
                term = self._condition(operand, depth)
                return lambda rows: dense(~truth(term(rows)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                sign = ast.Constant(-1 if isinstance(op, ast.USub) else 1)
                return self._compile(ast.BinOp(sign, ast.Mult(), operand), depth)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                if isinstance(op, ast.Add | ast.Sub):
                    self._need_one_unit(left, right)
                a, b = (self._typed(side, depth, ["numbers"], "does arithmetic on {found}") for side in (left, right))
                return lambda rows: calculate(_ARITHMETIC[type(op)], a(rows), b(rows))
            case ast.Compare(left, ops, rights):
                links = zip([left, *rights], ops, rights, strict=False)
                if len(ops) > 1 and any(isinstance(part, ast.Compare) for r in rights[:-1] for part in ast.walk(r)):
                    raise self._error("has a comparison inside a chain of comparisons", _HINT)
                tests = [self._comparison(*link, depth) for link in links]
                return lambda rows: dense(reduce(operator.and_, (test(rows) for test in tests)))
            case ast.Subscript(value, index):
                whole = self._typed(value, depth, ["lists", "objects", "text"], "takes an element of {found}")
                whole, key = self._looked_into(value, whole), self._compile(index, depth)
                return lambda rows: cellwise(operations.element, whole(rows), key(rows))
            case ast.Call(ast.Name(function), arguments, []) if function in FUNCTIONS:
                return self._call(function, arguments, depth)
            case ast.Call(ast.Attribute(owner, function), arguments, []) if function in FUNCTIONS:
                return self._call(function, [owner, *arguments], depth)
            case ast.BinOp(_, ast.BitXor(), _):
                raise self._error("uses ^", "For a power, write **.")
        raise self._error("uses syntax that conditions do not have", _HINT)

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> Term:
        function, least, most, wanted = FUNCTIONS[name]
        if not least <= len(arguments) <= most:
            count = str(least) if least == most else f"{least} to {most}"
            raise self._error(f"gives {name}() {len(arguments)} arguments", f"It takes {count}.")
        terms = [self._typed(argument, depth, wanted, f"applies {name}() to {{found}}") for argument in arguments]
        if "lists" in wanted:
            terms = list(map(self._looked_into, arguments, terms))
        return lambda rows: function(*(term(rows) for term in terms))

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr, depth: int) -> Callable[[Rows], Array]:
        if not isinstance(op, ast.In | ast.NotIn):
            test, others = _TESTS[type(op)], [right]
        elif isinstance(right, ast.Tuple | ast.List | ast.Set):
            test, others = operator.eq, right.elts
        else:
            first = self._compile(left, depth)
            whole = self._typed(right, depth, ["text", "lists", "objects"], "looks for something in {found}")
            whole = whole if self._is_text_or_none(left) else self._looked_into(right, whole)
            return lambda rows: truth(cellwise(operations.contains, first(rows), whole(rows))) ^ (type(op) is ast.NotIn)
        if self._atom(left) == (True, "_state"):
            self._check_states(others)
        # A list or text that is spelt out is compared with the cell as it is shown, and so is None.
        is_spelt_out = all(isinstance(each, ast.Tuple | ast.List) for each in others)
        is_spelt_out |= test in _EQUALITIES and all(map(self._is_text_or_none, others))
        first = self._as_stored(left, depth) if is_spelt_out else self._beside(left, right, depth)
        terms = [self._beside(other, left, depth) for other in others]
        for other in others:
            self._need_one_unit(left, other)
        site = ast.Compare(left, [op], [right])  # the parser shares one node among all uses of an operator
        preview_site = ast.Compare(left, [op], [right])

        def evaluate(rows: Rows) -> Array:
            column, result = first(rows), np.zeros(1, bool)
            held = families(column)
            for term in terms:
                other = self._expect(site, term(rows), held, f"compares {' and '.join(sorted(held))} with {{found}}")
                if column.preview is not None and not other.missing.all():
                    self._expect_a_match(preview_site, column, other)
                result = result | compare(test, column, other)
            return result ^ (type(op) is ast.NotIn)

        return evaluate

    def _beside(self, node: ast.AST, other: ast.AST, depth: int) -> Term:
        """As `_compile`. Beside text, the previews of times are text too, where that gives the right answer."""
        if not (isinstance(other, ast.Constant) and type(text := other.value) is str):
            return self._compile(node, depth)

        def as_text(cell: Any) -> Any:
            return str(cell) if type(cell) is cells.Preview and compares_as_text(cell, text) else cell

        return self._compile(
            node, depth, lambda column: column if column.preview is None else cellwise(as_text, column)
        )

    def _is_text_or_none(self, node: ast.AST) -> bool:
        return self._atom(node) == (False, None) or (isinstance(node, ast.Constant) and type(node.value) is str)

    def _expect_a_match(self, site: ast.AST, column: Column, other: Column) -> None:
        """A preview that is spelt out picks its objects. Text of another form would silently pick none."""
        self._misfits[site] = f"compares objects such as {cells.brief(column.preview)}, and none is shown as that value"
        texts = [each for each in other.data[:1] if type(each) is str]
        if compare(operator.eq, column, other).any() or any(
            have_one_form(column.preview or "", each) for each in texts
        ):
            self._fits.add(site)

    def _check_states(self, nodes: list[ast.expr]) -> None:
        for node in nodes:
            if isinstance(node, ast.Constant) and node.value not in STATES:
                advice = f"The states are {', '.join(STATES)}.{suggest(str(node.value), STATES)}"
                raise self._error(f"names the state {node.value!r}, which does not exist", advice)
