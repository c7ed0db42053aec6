"""One variable of a formula, such as `log(dose + 1)`, as parts of a query.

The text is parsed into a syntax tree and never run. Only the forms below mean anything.
"""

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from privdl.core.expressions import (
    Add,
    Apply,
    AtSite,
    Bins,
    Categories,
    Clip,
    Column,
    Constant,
    FirstMatch,
    Lookup,
    Multiply,
    Scalar,
)
from privdl.core.schema import Categorical, Schema
from privdl.errors import InputError
from privdl.queries.filters import column_named, condition
from privdl.queries.terms import Factor, Number, Variable

_FORMS = (
    "A formula can hold columns, site, C(x, ref=...), cut(x, [...]), log, log2, log10, log1p, "
    "sqrt, exp, abs, offset(...), and arithmetic or a comparison in I(...)."
)
_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
_LOG_SPAN = 1e-12  # Where a range reaches 0, a logarithm starts at this part of its top.
TRUTH = ("False", "True")


@dataclass
class Reader:
    """Reads variables. `quoted` has the text that each stand-in name replaced, with its quotes."""

    schema: Schema
    sites: Mapping[str, str]  # Each site's identity, by its name.
    quoted: Mapping[str, str]
    notes: list[str] = field(default_factory=list)

    def tree(self, text: str) -> ast.expr:
        if text.isidentifier() or text in self.schema.columns:  # Such as `class` or `lambda`.
            return ast.Name(text)
        try:
            return ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise self.unknown(ast.Name(text)) from None

    def variable(self, tree: ast.expr) -> Variable:
        name = self.text(tree)
        match tree:
            case ast.Name() | ast.Attribute():
                return self._column(tree)
            case ast.Call(ast.Name("C" | "factor")):
                return self._factor(tree)
            case ast.Call(ast.Name("strata")):
                raise InputError(
                    "Strata are not supported. Make it a term, or fit each with where."
                )
            case ast.Call(ast.Name("cut")):
                return self._cut(tree)
            case ast.Call(ast.Name("I"), [ast.Compare() as inner], []):
                return replace(self.variable(inner), name=name)
            case ast.Compare(left, [operator], [right]):
                return Factor(name, Bins(self._compared(left, operator, right), (0.5,)), TRUTH)
        return self.number(tree)

    def number(self, tree: ast.expr) -> Number:
        value = self._value(tree)
        low, high = value.interval(self.schema)
        if not (max(-low, high) <= 1e100 and high - low >= 1e-100):
            raise InputError(
                f"{self.text(tree)} is constant or has no bound, given the ranges in the schema. "
                "Write it in another way, or have it declared as a column with its own range."
            )
        return Number(self.text(tree), value, low, high)

    def text(self, tree: ast.expr) -> str:
        """As it was typed, apart from spaces."""
        text = ast.unparse(tree)
        for stand_in, typed in self.quoted.items():
            text = text.replace(stand_in, typed.strip("`"))
        return text

    def unknown(self, tree: ast.expr) -> InputError:
        return InputError(f"Cannot read {self.text(tree)!r:.80} in the formula. {_FORMS}")

    def _column(self, tree: ast.expr) -> Variable:
        name = self.text(tree)
        if name == "site" and name not in self.schema.columns:
            if len(self.sites) < 2:
                raise InputError("The term `site` needs two sites or more. Leave it out.")
            cells = FirstMatch(tuple(map(AtSite, self.sites.values())))
            return Factor(name, cells, tuple(self.sites))
        spec = self.schema[name := column_named(name, self.schema)]
        if isinstance(spec, Categorical):
            return Factor(name, Categories(name), tuple(map(str, spec.categories)))
        return Number(name, Column(name), *spec.range)

    def _factor(self, call: ast.Call) -> Factor:
        given = self._arguments(call, "x", "ref")
        if not isinstance(found := self.variable(given["x"]), Factor):
            raise InputError(
                f"{found.name} holds numbers, so it has no levels. Give it some with cut points, "
                f"as in cut({found.name}, [1, 2])."
            )
        if (reference := given.get("ref")) is None:
            return found
        if isinstance(reference, ast.Call) and self.text(reference.func) == "Treatment":
            reference = self._arguments(reference, "reference")["reference"]  # As in statsmodels.
        return replace(found, reference=self._level(found, self._literal(reference)))

    def _level(self, factor: Factor, label: Any) -> int:
        if str(label) in factor.levels:
            return factor.levels.index(str(label))
        if isinstance(factor.cells, Categories) and not isinstance(label, list):
            chosen: Any = condition({factor.cells.column: [label]}, self.schema)
            table = next(part.table for part in chosen.walk() if isinstance(part, Lookup))
            if 1.0 in table[:-1]:
                return int(table.index(1.0))
        known = ", ".join(factor.levels[:30])
        raise InputError(f"{factor.name} has no level {label!r}. It has: {known}.")

    def _cut(self, call: ast.Call) -> Factor:
        given = self._arguments(call, "x", "breaks", "right", needed=2)
        number, points = self.number(given["x"]), self._literal(given["breaks"])
        right = "right" in given and self._literal(given["right"])
        if not (
            isinstance(points, list)
            and all(isinstance(point, int | float) for point in points)
            and all(a < b for a, b in pairwise(points))
            and isinstance(right, bool)
        ):
            raise InputError("cut takes rising cut points, as in cut(age, [50, 65], right=False).")
        if points[2:] and points[0] <= number.low and number.high <= points[-1]:
            points = points[1:-1]  # Outer limits, as R has them.
        edges = {p: math.nextafter(p, math.inf) if right else float(p) for p in points}
        edges = {p: edge for p, edge in edges.items() if number.low < edge <= number.high}
        if not edges:
            raise InputError(f"No cut point lies inside the range of {number.name}.")
        above, below = (">", "<=") if right else (">=", "<")
        ends = [f"{point:.12g}" for point in edges]
        inner = (f"{above * right}{a} to {below * (not right)}{b}" for a, b in pairwise(ends))
        levels = (below + ends[0], *inner, above + ends[-1])
        return Factor(number.name, Bins(number.value, tuple(edges.values())), levels)

    def _compared(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Scalar:
        """1 where the comparison holds, 0 where it does not, and missing where `left` is."""
        value, variable = self._literal(right), self.variable(left)
        table: list[float | None]
        if isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            options = value if isinstance(value, list) else [value]
            equal = float(isinstance(operator, ast.Eq | ast.In))
            if isinstance(variable, Factor):
                chosen = {self._level(variable, option) for option in options}
                table = [equal if i in chosen else 1 - equal for i in range(len(variable.levels))]
                return Lookup(variable.cells, (*table, None))
            points = sorted({self._real(option) for option in options})
            edges = tuple(e for p in points for e in (p, math.nextafter(p, math.inf)))
            table = [*[1 - equal, equal] * len(points), 1 - equal]
            return Lookup(Bins(variable.value, edges), (*table, None))
        if isinstance(operator, ast.Is | ast.IsNot):
            raise InputError("Compare with == or != in a formula.")
        number, edge = self.number(left), self._real(value)
        if isinstance(operator, ast.Gt | ast.LtE):
            edge = math.nextafter(edge, math.inf)
        if not number.low < edge <= number.high:
            raise InputError(f"The whole range of {number.name} is on one side of {value}.")
        above = float(isinstance(operator, ast.Gt | ast.GtE))
        return Lookup(Bins(number.value, (edge,)), (1 - above, above, None))

    def _value(self, tree: ast.expr) -> Scalar:
        match tree:
            case ast.Constant(value):
                return Constant(self._real(value))
            case ast.Name() | ast.Attribute():
                return self._numbers_of(self._column(tree))
            case ast.Compare(left, [operator], [right]):
                return self._compared(left, operator, right)
            case ast.UnaryOp(ast.USub(), operand):
                return Apply("negative", self._value(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return self._power(self._value(left), self._literal(right))
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return _ARITHMETIC[type(operator)](self._value(left), self._value(right))
            case ast.Call(function, [argument], []):
                name: Any = self.text(function).removeprefix("np.")
                if name in _BASES:
                    return self._log(name, argument)
                if name in ("I", "abs", "exp", "sqrt"):
                    inner = self._value(argument)
                    if name == "sqrt" and inner.interval(self.schema)[0] < 0:
                        self._note_undefined(name, argument)
                    return inner if name == "I" else Apply(name, inner)
        raise self.unknown(tree)

    def _numbers_of(self, variable: Variable) -> Scalar:
        """A column's numbers, or its categories where they are numbers."""
        if isinstance(variable, Number):
            return variable.value
        known = isinstance(variable.cells, Categories)
        labels = self.schema.categorical(variable.name).categories if known else ("",)
        if any(isinstance(label, str) for label in labels):
            raise InputError(f"{variable.name!r} holds categories, and this needs numbers.")
        return Lookup(variable.cells, (*map(float, labels), None))

    def _log(self, name: str, argument: ast.expr) -> Scalar:
        inner = self._value(argument)
        inner = Add((inner, Constant(1))) if name == "log1p" else inner
        low, high = inner.interval(self.schema)
        if not 0 < high < math.inf:
            raise InputError(f"{name} needs positive numbers, and {self.text(argument)} has none.")
        if low <= 0:
            self._note_undefined(name, argument)
            positive = Lookup(Bins(inner, (1e-300,)), (None, 1.0, None))
            inner = Multiply((Clip(inner, high * _LOG_SPAN, high), positive))
        log = Apply("log", inner)
        return (
            log if _BASES[name] == math.e else Multiply((log, Constant(1 / math.log(_BASES[name]))))
        )

    def _note_undefined(self, name: str, argument: ast.expr) -> None:
        self.notes.append(f"Rows where {name}({self.text(argument)}) is undefined are left out.")

    def _power(self, base: Scalar, exponent: Any) -> Scalar:
        if isinstance(exponent, list) or exponent not in (-1, 0.5, 1, 2, 3, 4):
            raise InputError("A power in a formula must be -1, 0.5, 1, 2, 3 or 4.")
        if exponent < 1:
            return Apply("sqrt" if exponent > 0 else "reciprocal", base)
        base.validate(self.schema)  # Powers of powers would soon have too many parts.
        return Multiply((base if exponent % 2 else Apply("abs", base),) * int(exponent))

    def _arguments(self, call: ast.Call, *names: str, needed: int = 1) -> dict[str, ast.expr]:
        given = dict(zip(names, call.args, strict=False))
        given |= {word.arg: word.value for word in call.keywords if word.arg in names}
        if len(given) < len(call.args) + len(call.keywords) or set(names[:needed]) - set(given):
            raise InputError(
                f"{self.text(call)!r:.80}: {self.text(call.func)} takes {', '.join(names)}."
            )
        return given

    def _literal(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(int() | float() as value):
                return value if isinstance(value, bool) or abs(value) < 1e300 else math.inf
            case ast.UnaryOp(ast.USub(), operand) if isinstance(
                v := self._literal(operand), float | int
            ):
                return -v
            case ast.Name("Inf" | "inf" | "TRUE" | "FALSE" as word):
                return {"TRUE": True, "FALSE": False}.get(word, math.inf)
            case ast.Name(name) if self.quoted.get(name, "`")[0] != "`":
                return self.quoted[name][1:-1]
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
                return [self._literal(item) for item in items]
        raise InputError(
            f"{self.text(tree)!r:.80} in the formula must be a number, text in quotes, or a list."
        )

    def _real(self, value: Any) -> float:
        if not (isinstance(value, int | float) and abs(value) <= 1e100):
            raise InputError(f"The formula has {value!r:.80} where it needs a number.")
        return float(value)


def _plus(total: Scalar, more: Scalar) -> Add:
    """One flat sum, so that a questionnaire's many items do not nest."""
    return Add((*total.terms, more) if isinstance(total, Add) else (total, more))


_ARITHMETIC: dict[type, Callable[[Scalar, Scalar], Scalar]] = {
    ast.Add: _plus,
    ast.Sub: lambda a, b: _plus(a, Apply("negative", b)),
    ast.Mult: lambda a, b: Multiply((a, b)),
    ast.Div: lambda a, b: Multiply((a, Apply("reciprocal", b))),
}
