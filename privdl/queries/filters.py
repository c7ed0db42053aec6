"""Conditions as people write them: {"sex": "Female"}, {"age": ">=65"} or "age>=65"."""

import calendar
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from privdl.core.expressions import All, Between, Categories, Column, Lookup, Not, Scalar
from privdl.core.nodes import Node
from privdl.core.schema import Categorical, Date, Numeric, Schema, listing
from privdl.errors import InputError
from privdl.ingest.dates import iso_date
from privdl.ingest.labels import MISSING, UNKNOWN, Labels
from privdl.ingest.names import match_columns
from privdl.ingest.numbers import Notation

Where = Mapping[str, Any] | str | Iterable[str] | Scalar | None
Span = tuple[float, float]  # Both ends are included.

_SYNONYMS = {"==": "=", "<>": "!=", "≠": "!=", "=>": ">=", "≥": ">=", "=<": "<=", "≤": "<="}
_OPERATOR = re.compile("|".join(["<=", ">=", "!=", *_SYNONYMS, "=", "<", ">"]))
_EVENT = ("1", "true", "t", "yes", "y", "dead", "died", "death", "deceased", "event")
_NO_EVENT = ("0", "false", "no", "n", "none", "alive", "living", "survived", "censored")
_ANOTHER_FILTER = re.compile(r"(&|\sand\s)[^&=<>]{1,200}[=<>]", re.IGNORECASE)
_NOTATION = Notation(certain=False)


@dataclass(frozen=True)
class _Test:
    """A condition on one column, and the values that pass it. A category is its position."""

    node: Scalar
    spans: Sequence[Span]
    missing: bool = False


def condition(where: Where, schema: Schema) -> Scalar | None:
    """The condition that all of `where` holds. One that the schema shows to be empty is refused.

    A category column takes a category or a list of them. A column of numbers or dates takes a
    value, a list, a tuple (low, high) with both ends included, or text such as ">=65". A month or
    a year stands for all its days. None means missing.
    """
    if where is None or isinstance(where, Node):
        return where
    if isinstance(where, Mapping):
        parts = [(column_named(str(name), schema), "=", value) for name, value in where.items()]
    else:
        texts = where if isinstance(where, Iterable) and not isinstance(where, str) else [where]
        parts = [_split(text, schema) for text in texts]
    tests, by_column = [], dict[str, list[_Test]]()
    for name, operator, value in parts:
        tests.append(_on_column(name, schema[name], operator, value))
        by_column.setdefault(name, []).append(tests[-1])
    for name, together in by_column.items():
        _check_possible(name, schema[name], together)
    return All(tuple(test.node for test in tests)) if tests else None


def column_named(heading: str, schema: Schema) -> str:
    """The schema's spelling of a column that someone typed."""
    if not isinstance(heading, str):
        raise InputError(f"Name one column, as text, and not {heading!r:.60}.")
    names = list(schema.columns)
    found = match_columns(names, [heading])
    name = names[found[heading]] if found else heading
    schema[name]
    return name


def event_among(name: str, labels: Sequence[object]) -> int:
    """The position of the event among a column's two values: by their meaning, or else the last."""
    first, last = (str(label).casefold().removesuffix(".0") for label in labels)
    if {first, last} == {"1", "2"}:
        raise InputError(
            f"{name!r} holds 1 and 2. In R's survival data 2 is the event, and in many forms 1 "
            f"is yes. Say which: '{name}=2' or, in a formula, {name} == 2."
        )
    return 0 if first in _EVENT or last in _NO_EVENT else 1


def _split(text: object, schema: Schema) -> tuple[str, str, str]:
    matches = list(_OPERATOR.finditer(text, 1)) if isinstance(text, str) else []
    if not matches or not matches[-1].string[matches[0].end() :].strip():
        raise InputError(
            f"{text!r:.60} is not a filter. Write it as sex=Female, age>=65 or, for missing "
            "values, age=NA."
        )
    # A column's own name may hold an operator, as age>65 does.
    named = (m for m in reversed(matches) if m.string[: m.start()].strip() in schema.columns)
    match = next(named, matches[0])
    name, value = (
        column_named(match.string[: match.start()].strip(), schema),
        match.string[match.end() :],
    )
    if match[0] in ("=>", "=<") and isinstance(schema[name], Categorical):
        return name, "=", match[0][1] + value  # A category such as >65.
    if match[0] in ("=>", "=<") and value.startswith("="):
        return name, match[0][1] + "=", value[1:]
    return name, _SYNONYMS.get(match[0], match[0]), value


def _options(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.split("|")
    return list(value) if isinstance(value, Iterable) else [value]


def _on_column(name: str, spec: Numeric | Categorical, operator: str, value: Any) -> _Test:
    try:
        if isinstance(spec, Categorical):
            return _on_category(name, spec, operator, value)
        return _on_number(name, spec, operator, value)
    except InputError as error:
        if not (isinstance(value, str) and _ANOTHER_FILTER.search(value)):
            raise
        raise InputError(
            f"{error} Give each filter by itself, as in where=['age>=65', 'sex=Female'], or "
            "repeat --where."
        ) from None


def _on_category(name: str, spec: Categorical, operator: str, value: Any) -> _Test:
    if operator not in ("=", "!="):
        raise InputError(f"{name!r} holds categories, so compare it with = or !=.")
    labels = Labels(spec, _NOTATION)
    whole = isinstance(value, str) and labels.code(value) != UNKNOWN
    table = [0.0] * (len(spec.categories) + 1)
    for label in [value] if whole else _options(value):
        if (code := labels.code(label)) == UNKNOWN:
            known = listing(spec.categories)
            raise InputError(f"{name!r} has no category {label!r}. It has: {known}.")
        table[code] = 1.0
    if operator == "!=":  # As in SQL, a missing value is not known to differ.
        table = [1 - entry for entry in table[:-1]] + [0.0]
    spans = [(i, i) for i, passes in enumerate(table[:-1]) if passes]
    return _Test(Lookup(Categories(name), tuple(table)), spans, bool(table[-1]))


def _on_number(name: str, spec: Numeric, operator: str, value: Any) -> _Test:
    column = Column(name)
    if operator == "=" and isinstance(value, str) and (match := _OPERATOR.match(value.strip())):
        operator, value = _SYNONYMS.get(match[0], match[0]), value.strip()[match.end() :]
    low: float | None
    if isinstance(value, tuple) and len(value) == 2:
        low, high = (None if v is None else _span(name, spec, v)[i] for i, v in enumerate(value))
    elif operator == "=":
        return _equal(column, spec, _options(value))
    elif operator == "!=":
        equal = _equal(column, spec, _options(value), refuse=False)
        gaps, start = [], -math.inf
        for first, last in sorted(equal.spans):
            gaps.append((start, math.nextafter(first, -math.inf)))
            start = max(start, math.nextafter(last, math.inf))
        return _Test(All((Between(column), Not(equal.node))), [*gaps, (start, math.inf)])
    else:
        first, last = _span(name, spec, value)
        low = {">=": first, ">": math.nextafter(last, math.inf)}.get(operator)
        high = {"<=": last, "<": math.nextafter(first, -math.inf)}.get(operator)
    span = -math.inf if low is None else low, math.inf if high is None else high
    return _Test(Between(column, low, high), [span])


def _equal(column: Column, spec: Numeric, values: list[Any], refuse: bool = True) -> _Test:
    labels, tests = Labels(spec, _NOTATION), []
    for value in values:
        if isinstance(value, str) and re.fullmatch(r"\s*-?\d+,\d+\s*", value):
            one, two = (value.strip().replace(",", mark) for mark in ".|")
            raise InputError(f"{value!r} could be one number or two. Write {one} or {two}.")
        if labels.code(value if value is None else str(value)) == MISSING:
            tests.append(_Test(Not(Between(column)), [], missing=True))
        else:
            span = _span(column.column, spec, value)
            tests.append(_Test(Between(column, *span), [span]))
        if refuse:
            _check_possible(column.column, spec, tests[-1:])
    spans = [span for test in tests for span in test.spans]
    node = Not(All(tuple(Not(test.node) for test in tests)))
    return _Test(node, spans, any(test.missing for test in tests))


def _span(name: str, spec: Numeric, value: Any) -> Span:
    """The least and the most that `value` stands for."""
    text = str(value).strip()
    if not isinstance(spec, Date):
        number = _NOTATION.read(text, spec.percent)
        if number is None or not abs(number) < 1e300:
            raise InputError(f"{name!r} holds numbers, and {value!r} is not one.")
        return number, number
    if period := re.fullmatch(r"([1-9]\d{3})(?:-(0[1-9]|1[0-2]))?", text):
        year, month = int(period[1]), int(period[2] or 12)
        last = date(year, month, calendar.monthrange(year, month)[1])
        return Date.to_number(date(year, int(period[2] or 1), 1)), Date.to_number(last)
    if not (day := iso_date(text)) or re.search(r"[ T](?!0?0:00)\d\d?:\d\d", text):
        raise InputError(f"{name!r} holds days, such as 2024-01-31, and {value!r} is not one.")
    return (Date.to_number(date.fromisoformat(day)),) * 2


def _check_possible(name: str, spec: Numeric | Categorical, tests: Sequence[_Test]) -> None:
    """Refuse tests that no value of the column passes together."""
    spans = [spec.range if isinstance(spec, Numeric) else (0, len(spec.categories) - 1)]
    for test in tests:
        spans = _overlap(spans, test.spans)
    if isinstance(spec, Date):
        spans = [(low, high) for low, high in spans if math.ceil(low) <= high]
    if spans or all(test.missing for test in tests):
        return
    if isinstance(spec, Numeric):
        low, high = (
            Date.to_date(end) if isinstance(spec, Date) else f"{end:g}" for end in spec.range
        )
        holds = f"Its values are clipped to run from {low} to {high}."
    else:
        holds = f"It has: {listing(spec.categories)}."
    either = f" All filters must hold; for either value, write {name}=a|b." if tests[1:] else ""
    raise InputError(f"No row can pass the filter on {name!r}. {holds}{either}")


def _overlap(first: Sequence[Span], second: Sequence[Span]) -> list[Span]:
    """The values in both, found in one pass over the spans in order."""
    found, left, right = [], sorted(first, reverse=True), sorted(second, reverse=True)
    while left and right:
        low, high = max(left[-1][0], right[-1][0]), min(left[-1][1], right[-1][1])
        found += [(low, high)] if low <= high else []
        (left if left[-1][1] < right[-1][1] else right).pop()
    return found
