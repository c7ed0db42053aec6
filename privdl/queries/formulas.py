"""Model formulas, as in R: `Surv(days, died) ~ arm * sex + log(dose) + site`.

`formulaic` expands the operators, and `variables` reads what stands between them. No part of a
formula is ever run as code.
"""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from privdl.core.expressions import Add, All, Bins, Scalar
from privdl.core.nodes import MAX_DEPTH, Node
from privdl.core.schema import Schema
from privdl.errors import InputError
from privdl.queries.filters import event_among
from privdl.queries.terms import Factor, Number, Term, Variable, coded
from privdl.queries.variables import TRUTH, Reader

MAX_LENGTH = 5_000
_MAX_PRODUCTS = 5_000  # That one operator may form.
_MAX_ORDER = 7  # Variables in one interaction.
_MAX_DEPTH = MAX_DEPTH // 2  # Of a variable. A fit needs the rest for its own queries.
_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")


@dataclass(frozen=True)
class Formula:
    """A model's outcome and terms. In `Surv(time, event)`, the event is the outcome."""

    outcome: Variable
    terms: tuple[Term, ...]
    time: Number | None = None
    offset: Number | None = None
    notes: tuple[str, ...] = ()
    text: str = ""  # As it was typed. `every_column` has none.
    response: str = ""  # The left side.

    @property
    def intercept(self) -> bool:
        return not self.terms[0].variables

    @property
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def covariates(self) -> list[Variable]:
        return list(dict.fromkeys(v for term in self.terms for v in term.variables))

    @property
    def complete(self) -> Scalar:
        """Holds on the rows that have every variable."""
        variables = (self.outcome, self.time, self.offset, *self.covariates)
        return All(tuple(v.present for v in variables if v is not None))

    def view(self, schema: Schema) -> Schema:
        """The schema of the model: the columns that predictions read, and the outcome as target."""
        outcome, target = self.outcome, self.response
        read = columns_of(*self.covariates, self.offset)
        spec: Any
        if self.time:
            target, spec = f"hazard of {outcome.name}", {"range": (0.0, 1e100)}
        elif outcome.name in schema.columns and outcome == whole_column(outcome.name, schema):
            target, spec = outcome.name, None
        elif isinstance(outcome, Number):
            spec = {"range": (outcome.low, outcome.high)}
        else:
            levels = [False, True] if outcome.levels == TRUTH else list(outcome.levels)
            spec = {"categories": [levels.pop(outcome.reference), *levels]}
        kept = schema.lineage([*read, *([] if spec else [target])])
        columns = {name: schema[name] for name in kept} | ({target: spec} if spec else {})
        return Schema.of(columns, target, [name for name in kept if name not in (*read, target)])


def every_column(schema: Schema, intercept: bool) -> Formula:
    """The schema's target on each of its features."""
    products = [[whole_column(name, schema)] for name in schema.features]
    terms = coded([[], *products])
    return Formula(whole_column(str(schema.target), schema), tuple(terms[not intercept :] or terms))


def whole_column(name: str, schema: Schema) -> Variable:
    return Reader(schema, {}, {}).variable(ast.Name(name))


def parse_formula(
    text: str, schema: Schema, sites: Mapping[str, str] | None = None, intercept: bool = True
) -> Formula:
    """Read `text`. `sites` gives each site's identity by its name, for the term `site`."""
    quoted: dict[str, str] = {}

    def set_aside(found: re.Match[str]) -> str:
        name = next((k for k, v in quoted.items() if v == found[0]), f"_quoted{len(quoted)}_")
        quoted[name] = found[0]
        return name

    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have at most {MAX_LENGTH:,} characters.")
    left, _, right = " ".join(_QUOTED.sub(set_aside, text).replace("^", "**").split()).partition(
        "~"
    )
    if not (left.strip() and right.strip()) or "~" in right:
        raise InputError(f"Write the formula as outcome ~ terms, not as {text!r:.80}.")
    if odd := re.search(r"""[`"'#]""", left + right):
        raise InputError(f"The formula has a stray {odd[0]}. Put an unusual name in `backticks`.")
    reader = Reader(schema, sites or {}, quoted)
    try:
        return replace(_read(reader, left.strip(), right, intercept), text=" ".join(text.split()))
    except (RecursionError, MemoryError):  # Python's parser raises either.
        raise InputError("The formula is nested too deeply.") from None


def columns_of(*variables: Variable | None) -> list[str]:
    """The columns that some variables read."""
    parts = All(tuple(v.present for v in variables if v is not None)).walk()
    return list(dict.fromkeys(part.column for part in parts if hasattr(part, "column")))


def _read(reader: Reader, left: str, right: str, intercept: bool) -> Formula:
    schema, time = reader.schema, None
    outcome: Variable
    match tree := reader.tree(left):
        case ast.Call(ast.Name("Surv"), [duration, event], []):
            time, outcome = reader.number(duration), _event(reader, event)
        case ast.Call(ast.Name("Surv")):
            raise InputError("Write Surv(time, event). Late entry and intervals are not supported.")
        case ast.BinOp():
            raise InputError(f"Give one outcome. For arithmetic, write I({reader.text(tree)}).")
        case _:
            outcome = reader.variable(tree)
    sources = set(schema.lineage(columns_of(outcome, time)))

    def apart(name: str) -> bool:
        return sources.isdisjoint(schema.lineage([name]))

    others = [name for name in schema.columns if name not in schema.ignore and apart(name)]
    products: list[list[Variable]] = []
    offsets: list[Number] = []
    for factors in _products(reader, right, others):
        match trees := [reader.tree(factor) for factor in factors]:
            case [ast.Call(ast.Name("offset"), [argument], [])]:
                offsets.append(reader.number(argument))
            case _ if trees or intercept:
                products.append(list(dict.fromkeys(map(reader.variable, trees))))
    terms = coded(products)
    if not terms:
        raise InputError("The formula has no term to estimate.")
    formula = Formula(
        outcome,
        tuple(terms),
        time,
        _added(offsets),
        tuple(dict.fromkeys(reader.notes)),
        response=reader.text(tree),
    )
    if _depth(formula.complete) > _MAX_DEPTH:
        raise InputError("The formula is nested too deeply.")
    read = set(schema.sources(columns_of(*formula.covariates)))
    for variable in [outcome, time] if time else [outcome]:
        # A change from baseline may be adjusted for the baseline, but not for all that it reads.
        if read.issuperset(schema.sources(columns_of(variable))):
            raise InputError(f"{variable.name} is on both sides of the formula. Leave it out.")
    return formula


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, node.children()), default=0)


def _event(reader: Reader, tree: ast.expr) -> Factor:
    """A factor whose reference is the censored rows."""
    variable = reader.variable(tree)
    if isinstance(variable, Number) and (variable.low, variable.high) == (0, 1):
        return Factor(variable.name, Bins(variable.value, (0.5,)), ("0", "1"))
    if isinstance(variable, Number) or len(variable.levels) != 2:
        raise InputError(
            f"An event has two values. Say which of {variable.name} count, as in "
            f"Surv(time, {variable.name} == 2)."
        )
    match tree:
        case ast.Call(ast.Name("C" | "factor"), given, named) if len(given) + len(named) > 1:
            return variable  # The formula names its reference.
    return replace(variable, reference=1 - event_among(variable.name, variable.levels))


def _added(offsets: list[Number]) -> Number | None:
    if not offsets:
        return None
    low, high = sum(o.low for o in offsets), sum(o.high for o in offsets)
    return Number(
        " + ".join(o.name for o in offsets), Add(tuple(o.value for o in offsets)), low, high
    )


def _products(reader: Reader, text: str, others: list[str]) -> list[list[str]]:
    """The text of each variable in each term. The intercept has none, and `.` is `others`."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    for operators in parser.operator_resolver.operator_table.values():
        for operator in operators:
            _limit(operator)
            _refuse_idle_subtraction(operator, reader)
    try:
        # The parser subtracts by spelling, and would pass over `- name` if that were misspelt.
        names = [token.token for token in parser.get_tokens(text) if token.kind.value == "name"]
        typed = {reader.variable(ast.Name(name)).name: name for name in names if name != "."}
        others = [typed.get(name, name) for name in others]
        found: Any = parser.get_terms(text, context={"__formulaic_variables_available__": others})
    except InputError:
        raise
    except Exception as error:  # It has no one error for text that it cannot read.
        reason = str(error).partition("\n")[0] if isinstance(error, FormulaicError) else ""
        raise InputError(f"Cannot read the formula's terms. {reason}".strip()) from None
    products = [[factor.expr for factor in term.factors] for term in found.root]
    if max(map(len, products), default=0) > _MAX_ORDER:
        raise InputError(f"An interaction may have at most {_MAX_ORDER} variables.")
    return [[] if factors == ["1"] else factors for factors in products]


def _limit(operator: Any) -> None:
    """Have `operator` refuse to form so many products that the parser would hang."""
    expand = operator.to_terms

    def to_terms(a: Any, b: Any, context: Any = None) -> Any:
        count: float = len(a) * len(b)
        if operator.symbol == "**":
            order = float(next(iter(b)).factors[0].expr)
            count = math.pow(max(len(a), 2), min(order, 20))
        if count > _MAX_PRODUCTS:
            raise InputError("The formula has too many interactions. Name those that you need.")
        return expand(a, b, context=context)

    if operator.symbol in ("*", ":", "**"):
        operator.to_terms = to_terms


def _refuse_idle_subtraction(operator: Any, reader: Reader) -> None:
    """The parser subtracts by spelling, so `log(age) - log(Age)` would keep the term."""
    subtract = operator.to_terms

    def to_terms(kept: Any, dropped: Any, context: Any = None) -> Any:
        for term in dropped:
            if term not in kept and any("(" in factor.expr for factor in term.factors):
                name = ":".join(reader.text(reader.tree(factor.expr)) for factor in term.factors)
                raise InputError(f"The formula takes out {name!r:.80}, but has no such term.")
        return subtract(kept, dropped, context=context)

    if operator.symbol == "-" and operator.arity == 2:
        operator.to_terms = to_terms
