"""The sites that one call goes to, and the columns on which they agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from itertools import chain
from typing import Any, Self

from pydantic import PrivateAttr

from privdl.core.budget import Amount
from privdl.core.oracle import Oracle
from privdl.core.schema import Categorical, Numeric, Schema
from privdl.errors import InputError
from privdl.queries.filters import column_named
from privdl.queries.plan import Epsilon, PlanRequest
from privdl.queries.view import narrowed


class Federation:
    """Distinct sites. `schema` has the columns that all define alike, and refuses the others."""

    analyst = ""  # Who asks, where a call names nobody.
    shared = False  # Whether every call shares the noise.
    dry_run = False  # Whether a call stops before its charge, by raising `Stopped`.
    delivery: ExitStack | None = None  # If set, a call is unfinished until this closes.

    def __init__(self, sites: Oracle | Iterable[Oracle]) -> None:
        self.sites = tuple(sites) if isinstance(sites, Iterable) else (sites,)
        if not self.sites or not all(isinstance(site, Oracle) for site in self.sites):
            raise InputError("Give a site or a list of sites, made by privdl.Site or Site.open.")
        if len({site.identity for site in self.sites}) < len(self.sites):
            raise InputError("A site is listed twice, which would count its rows twice.")

    @property
    def schema(self) -> Schema:
        first = self.sites[0].schema
        if all(site.schema is first or site.schema == first for site in self.sites):
            return first
        return _Common.among(self.sites)

    @property
    def identities(self) -> dict[str, str]:
        """Each site's identity, by its name. Sites of one name are numbered by their position."""
        repeats = Counter(site.name for site in self.sites)
        return {
            site.name if repeats[site.name] == 1 else f"{site.name} {number}": site.identity
            for number, site in enumerate(self.sites, 1)
        }

    def all_columns(self) -> list[str]:
        """Every column that any site has, or the refusal of one on which they differ."""
        names = dict.fromkeys(name for site in self.sites for name in site.schema.columns)
        return self.schema.lineage(names)

    def view(self, target: str | None = None, columns: str | Iterable[str] | None = None) -> Schema:
        """The schema to learn `target` from `columns`. Both default to the sites' own."""
        schema = self.schema
        if target is None and columns is None and not isinstance(schema, _Common):
            return schema
        if target is None:
            first, target = self.sites[0], self.sites[0].schema.target
            if other := next((s for s in self.sites if s.schema.target != target), None):
                raise InputError(
                    f"The target is {target!r} at {first.name} and {other.schema.target!r} at "
                    f"{other.name}. Name one with target= (--target)."
                )
        if columns is None:
            aim = {"target": target and column_named(target, schema)}
            each = [site.schema.model_copy(update=aim).features for site in self.sites]
            ignored = {name for site in self.sites for name in site.schema.ignore}
            columns = [name for name in dict.fromkeys(chain(*each)) if name not in ignored]
        try:
            return narrowed(schema, target, columns)
        except InputError as error:
            raise InputError(f"{error} Choose the columns with columns= (--column).") from None

    def request(
        self, epsilon: Epsilon | None, delta: Amount, share: float | None, **terms: Any
    ) -> PlanRequest:
        """What a call asks of each site. `terms` are those of `PlanRequest.of`."""
        if share is not None:
            raise InputError("share is a part of a study. Open one, or give epsilon in its place.")
        if epsilon is None:
            raise InputError("Give epsilon (--epsilon): the most to spend at each site.")
        terms["analyst"] = terms["analyst"] or self.analyst
        return PlanRequest.of(self, epsilon, delta, **terms)

    @contextmanager
    def until_delivered(self) -> Iterator[ExitStack]:
        """The `delivery` that is under way, or else one that closes with this block."""
        with ExitStack() as own:
            yield self.delivery or own

    def but(self, **changes: Any) -> Self:
        """The same sites, with another `analyst`, `dry_run` or `delivery`."""
        vars(other := copy(self)).update(changes)
        return other

    def __iter__(self) -> Iterator[Oracle]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)


Sites = Oracle | Iterable[Oracle] | Federation


def federation(sites: Sites) -> Federation:
    """`sites`, checked. A study stays the study that it is."""
    return sites if isinstance(sites, Federation) else Federation(sites)


class _Common(Schema):
    """What some differing schemas share. Asking for another column says how they differ."""

    _differences: dict[str, str] = PrivateAttr()

    @classmethod
    def among(cls, sites: Sequence[Oracle]) -> Self:
        differences: dict[str, str] = {}
        first = sites[0]
        for site in sites[1:]:
            for name in first.schema.columns | site.schema.columns:
                if name not in differences and (found := _difference(name, first, site)):
                    differences[name] = found
        for name in first.schema.columns:
            if source := next((s for s in first.schema.lineage([name]) if s in differences), None):
                differences.setdefault(name, differences[source])
        shared = {n: spec for n, spec in first.schema.columns.items() if n not in differences}
        common = cls.model_construct(columns=shared)
        common._differences = {name.casefold(): text for name, text in differences.items()}
        return common

    def __getitem__(self, name: str) -> Numeric | Categorical:
        if name not in self.columns and (text := self._differences.get(str(name).casefold())):
            raise InputError(text)
        return super().__getitem__(name)


def _difference(name: str, one: Oracle, other: Oracle) -> str | None:
    here, there = one.schema.columns.get(name), other.schema.columns.get(name)
    if here == there:
        return None
    if here is None or there is None:
        has, lacks = (other, one) if here is None else (one, other)
        return f"{has.name} has the column {name!r}, and {lacks.name} does not."
    mine, theirs = here.model_dump(mode="json"), there.model_dump(mode="json")
    key = next((k for k in mine | theirs if mine.get(k) != theirs.get(k)), "kind")
    a, b = mine.get(key), theirs.get(key)
    if key == "categories" and a and b and (odd := [c for c in (*a, *b) if (c in a) != (c in b)]):
        difference = f"only {(one if odd[0] in a else other).name} has the category {odd[0]!r}"
    else:
        a, b = ("not given" if value is None else f"{value!r:.200}" for value in (a, b))
        difference = f"`{key}` is {a} at {one.name} and {b} at {other.name}"
    return f"{one.name} and {other.name} define the column {name!r} differently: {difference}."
