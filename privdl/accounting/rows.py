"""A release with what was recorded beside it, and how plain fields become one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from privdl.accounting.releases import (
    KINDS,
    MAX_EPSILON,
    Approximate,
    Pure,
    Relation,
    Release,
    checked,
    field_names,
)
from privdl.errors import InputError

NUMBERS = ("scale", "sensitivity", "count", "sampling_rate", "epsilon", "delta", "rho", "dimension")
LABELS = ("site", "analyst", "purpose", "date")
FIELDS = ("mechanism", *NUMBERS, "relation", *LABELS)

_KINDS = {name.replace("_", ""): kind for name, kind in KINDS.items()} | {
    "puredp": Pure,
    "approx": Approximate,
    "approxdp": Approximate,
    "approximatedp": Approximate,
    "epsilondelta": Approximate,
}
_RELATIONS: dict[str, Relation] = {
    "addremove": "add_remove",
    "addremoveone": "add_remove",
    "addorremove": "add_remove",
    "addorremoveone": "add_remove",
    "unbounded": "add_remove",
    "replace": "replace",
    "replaceone": "replace",
    "bounded": "replace",
}
# What a column may hold on a row whose kind has no use for it, without saying anything.
_SAYS_NOTHING = {"sampling_rate": 1, "sensitivity": 1}


@dataclass(frozen=True)
class Row:
    """One row of a releases file. Only `release` enters the arithmetic.

    `claimed_epsilon` and `claimed_delta` are what the row says of a release that is priced from
    its noise or its rho. `number` counts the releases of a file from 1.
    """

    release: Release
    number: int = 1
    claimed_epsilon: float | None = None
    claimed_delta: float | None = None
    relation: Relation | None = None
    site: str | None = None
    analyst: str | None = None
    purpose: str | None = None
    date: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], number: int = 1) -> "Row":
        """The row with these fields. A field that is None is absent."""
        for name in given:
            if name not in FIELDS:
                raise InputError(f"unknown field {name!r}. {_way_out(name, FIELDS)}")
        rest = {name: value for name, value in given.items() if value is not None}
        if "mechanism" not in rest:
            raise InputError(f"mechanism is missing. Use one of {', '.join(KINDS)}.")
        kind = kind_named(rest.pop("mechanism"))
        if kind is Pure and rest.get("delta"):
            raise InputError("a pure release has no delta. Name the mechanism 'approximate'.")
        relation = None
        if "relation" in rest:
            relation = _named("relation", rest["relation"], _RELATIONS, ("add_remove", "replace"))
            rest["relation"] = relation
        needed, taken = field_names(kind)
        if absent := needed - rest.keys():
            raise InputError(f"a {kind.mechanism} release needs {' and '.join(sorted(absent))}.")
        release = kind(**{name: rest.pop(name) for name in taken & rest.keys()})
        claims = [
            checked(name, rest.pop(name), 0, most) if name in rest else None
            for name, most in (("epsilon", MAX_EPSILON), ("delta", 1))
        ]
        labels = {name: str(rest.pop(name)) for name in LABELS if name in rest}
        for name, value in rest.items():
            if name not in ("relation", "dimension") and value != _SAYS_NOTHING.get(name):
                raise InputError(f"a {kind.mechanism} release takes no {name}. Leave it out.")
        return cls(release, number, claims[0], claims[1], relation, **labels)


Releases = Iterable[Release | Row | Mapping[str, Any]]


def releases_of(items: Releases) -> list[Release]:
    """`items` as releases, whether they are given as such, as rows or as plain fields."""
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InputError("Give a list of releases. For a file, call read_releases(path) first.")
    return [
        item if isinstance(item, Release) else _row(item, number).release
        for number, item in enumerate(items, 1)
    ]


def kind_named(mechanism: str) -> type[Release]:
    return _named("mechanism", mechanism, _KINDS, KINDS)


def _row(item: Row | Mapping[str, Any], number: int) -> Row:
    if isinstance(item, Row):
        return item
    try:
        if not isinstance(item, Mapping):
            raise InputError(f"expected a release or a dict of its fields, not {item!r:.40}.")
        return Row.of(item, number)
    except InputError as error:
        raise InputError(f"release {number}: {error}") from None


def _named(what: str, text: Any, known: Mapping[str, Any], shown: Iterable[str]) -> Any:
    found = known.get(_letters(str(text)))
    if found is None:
        raise InputError(f"unknown {what} {text!r:.40}. {_way_out(text, shown)}")
    return found


@lru_cache(maxsize=256)
def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _way_out(text: Any, names: Iterable[str]) -> str:
    names = list(names)
    near = get_close_matches(str(text).casefold(), names, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Use one of {', '.join(names)}."
