"""Dividing the rows into labelled groups, by categories, bins or calendar periods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from fractions import Fraction
from functools import partial
from itertools import pairwise, product
from numbers import Real
from typing import Any

import numpy as np

from privdl.core.answers import Answer
from privdl.core.schema import Categorical, Date, Numeric, Schema
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.ingest.dates import iso_date
from privdl.ingest.names import match_columns
from privdl.queries import (
    AtSite,
    Bins,
    Categories,
    Cells,
    Column,
    Cross,
    FirstMatch,
    Plan,
    Query,
)
from privdl.queries.federation import Federation
from privdl.queries.filters import column_named
from privdl.queries.guarantee import Guarantee
from privdl.queries.sharing import SharedPlan
from privdl.queries.spending import Job, Spending, spend

MAX_BINS, DEFAULT_BINS = 10_000, 10
MISSING, SITE = "(missing)", "site"

Names = str | Iterable[str] | None
Cuts = int | str | Sequence[float | str | date]
BinsOption = Cuts | Mapping[str, Cuts] | None


@dataclass(frozen=True)
class Groups:
    """Every combination of some columns' categories or bins. With no column, one group."""

    cells: Cross = field(default_factory=lambda: Cross(()))
    # Each column's cells. None, the last, is for missing values.
    labels: dict[str, list[Any]] = field(default_factory=dict)
    sites: Mapping[str, str] = field(default_factory=dict)  # If by site: identities, by label.

    @classmethod
    def of(cls, sites: Federation, by: Names, bins: BinsOption = None) -> "Groups":
        """`by` may also name `site`, unless a column has that name."""
        schema = sites.schema
        names = columns_named(by, schema, site=True)
        columns = [name for name in names if name in schema.columns]
        cuts = _for_each(bins, [n for n in columns if isinstance(schema[n], Numeric)], schema)
        axes = {name: _axis(name, schema[name], cuts.get(name, DEFAULT_BINS)) for name in columns}
        identities = {}
        if names != columns:
            if len(sites) < 2:
                raise InputError("Grouping by site needs two sites or more. Leave it out.")
            # In order of name, so that the call is the same in whatever order the sites come.
            pairs = zip(sites, sites.identities.items(), strict=True)
            identities = dict(label for _, label in sorted(pairs, key=lambda pair: pair[0].name))
            # The last site takes the cell for no match, since no row lacks a site.
            axes[SITE] = FirstMatch(tuple(map(AtSite, identities.values()))[:-1]), [*identities]
        cells = Cross(tuple(axes[name][0] for name in names))
        cells.validate(schema)
        return cls(cells, {name: axes[name][1] for name in names}, identities)

    def ask(self, plan: Plan, query: Query, share: float) -> Answer:
        """The totals of a query whose cells are these, or are `crossed` with them.

        By site, each group is read from its own site's answer, without the other sites' noise.
        """
        if not self.sites or isinstance(plan, SharedPlan):
            return plan.ask(query, share)
        answers, axis = plan.ask_each(query, share), list(self.labels).index(SITE)
        owners = np.array([self.sites[key[axis]] for key in self.keys])
        owners = np.concatenate([owners.repeat(n // len(owners)) for n in answers[0].widths])
        values = np.zeros(len(owners))
        for (site, _), answer in zip(plan.members, answers, strict=True):
            values += np.where(owners == site.identity, answer.values, 0)
        return replace(max(answers, key=lambda answer: answer.sd), values=values)

    def ask_once(
        self, sites: Federation, query: Query, name: str, spending: Spending
    ) -> tuple[Answer, Guarantee]:
        """Spend a whole plan on one query, as for `ask`."""
        run, work = partial(self.ask, query=query, share=1.0), Work.of(query, sites.schema)
        return spend(sites, Job(name, query.key, run, work=work, query=query), spending)

    @property
    def keys(self) -> list[tuple[Any, ...]]:
        """Each group's label in each column."""
        return list(product(*self.labels.values()))

    @property
    def names(self) -> list[Any]:
        """One label for each group."""
        keys = [[MISSING if label is None else label for label in key] for key in self.keys]
        return [key[0] if len(key) == 1 else ", ".join(map(str, key)) for key in keys]

    @property
    def suffix(self) -> str:
        return f" by {' and '.join(self.labels)}" if self.labels else ""

    def crossed(self, *cells: Cells) -> Cross:
        return Cross((*self.cells.parts, *cells))


def columns_named(given: Names, schema: Schema, site: bool = False) -> list[str]:
    """The schema's spelling of one name, or of each in a list. With `site`, that is a name too."""
    if given is None:
        return []
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in listed):
        raise InputError(f"Give a column's name or a list of names, not {given!r}.")
    site = site and not match_columns(list(schema.columns), [SITE])
    names = [SITE if site and n.lower() == SITE else column_named(n, schema) for n in listed]
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)!r} is named twice. Name each column once.")
    return names


def one_column(given: str, schema: Schema, site: bool = False) -> str:
    if not isinstance(given, str):
        raise InputError(f"Give one column's name, not {given!r}. `describe` takes several.")
    return columns_named(given, schema, site)[0]


def _for_each(bins: BinsOption, numeric: list[str], schema: Schema) -> dict[str, Any]:
    if bins is None:
        return {}
    if isinstance(bins, Mapping):
        cuts = dict(zip(columns_named(list(bins), schema), bins.values(), strict=True))
        if unused := [name for name in cuts if name not in numeric]:
            raise InputError(
                f"bins names {unused[0]!r}, which is not a numeric column to group by."
            )
        return cuts
    if not numeric:
        raise InputError("bins would have no effect: no numeric column divides the rows.")
    if len(numeric) > 1 and isinstance(bins, Iterable) and not isinstance(bins, str):
        bins = list(bins)
        for name in numeric:
            low, high = (spec := schema.numeric(name)).range
            if not all(low <= _point(name, spec, cut) <= high for cut in bins):
                raise InputError(
                    f"These cut points do not suit {name!r}. Give each column its own, as in "
                    f"bins={{{numeric[0]!r}: [...], {numeric[1]!r}: 5}} (--bins COL=...)."
                )
    return dict.fromkeys(numeric, bins)


def _axis(name: str, spec: Numeric | Categorical, cuts: Any) -> tuple[Cells, list[Any]]:
    if isinstance(spec, Categorical):
        return Categories(name), [*spec.categories, None]
    if isinstance(cuts, str):
        return _calendar(name, spec, cuts)
    low, high = spec.range
    edges = _listed(name, spec, cuts) if isinstance(cuts, Iterable) else _equal(spec, cuts)
    if isinstance(spec, Date):
        days = [
            (Date.to_date(a), Date.to_date(b - 1)) for a, b in pairwise([low, *edges, high + 1])
        ]
        labels = [f"{first} to {last}" for first, last in days]
    else:
        labels = [f"[{a:.15g}, {b:.15g})" for a, b in pairwise([low, *edges, high])]
        labels[-1] = labels[-1][:-1] + "]"
    return Bins(Column(name), tuple(edges)), [*labels, None]


def _equal(spec: Numeric, count: Any) -> list[float]:
    if (
        isinstance(count, bool)
        or not isinstance(count, Real)
        or count not in range(1, MAX_BINS + 1)
    ):
        raise InputError(
            f"bins must be a whole number from 1 to {MAX_BINS:,}, or a list of cut points, "
            f"not {count!r}."
        )
    # In decimal fractions and rounded as the labels are, so that a value falls in the bin that is
    # shown to start at it. In floats, −0.3 + 3 × 0.1 is above 0.
    low, high = (Fraction(repr(end)) for end in spec.range)
    parts = int(float(count))
    if isinstance(spec, Date):
        edges = {float(low + (high + 1 - low) * i // parts) for i in range(1, parts)}
        return sorted(edges - {float(low)})
    edges = {float(f"{float(low + (high - low) * i / parts):.15g}") for i in range(1, parts)}
    return sorted(edge for edge in edges if spec.range[0] < edge < spec.range[1])


def _listed(name: str, spec: Numeric, cuts: Iterable[Any]) -> list[float]:
    points = [_point(name, spec, cut) for cut in cuts]
    if len(points) > MAX_BINS or not all(a < b for a, b in pairwise(points)):
        raise InputError(f"The cut points of {name!r} must rise, and number at most {MAX_BINS:,}.")
    low, high = spec.range
    if not any(low <= point <= high for point in points):
        raise InputError(f"No cut point lies in the range of {name!r}, so all rows share one bin.")
    return [point for point in points if low < point < high + isinstance(spec, Date)]


def _point(name: str, spec: Numeric, cut: Any) -> float:
    if isinstance(spec, Date):
        if (day := iso_date(str(cut))) is None:
            raise InputError(f"{name!r} holds dates, so cut it at dates such as 2024-01-31.")
        return Date.to_number(date.fromisoformat(day))
    try:
        return float(str(cut))
    except ValueError:
        raise InputError(f"{name!r} holds numbers, and the cut point {cut!r} is not one.") from None


def _calendar(name: str, spec: Numeric, period: str) -> tuple[Cells, list[Any]]:
    if not isinstance(spec, Date) or period not in ("month", "year"):
        raise InputError(
            f"bins for {name!r} must be a whole number, a list of cut points or, for dates, "
            f"'month' or 'year', not {period!r}."
        )
    first, last = map(Date.to_date, spec.range)
    months = range(12 * first.year + first.month - 1, 12 * last.year + last.month)
    starts = [date(month // 12, month % 12 + 1, 1) for month in months]
    if period == "year":
        starts = [date(year, 1, 1) for year in range(first.year, last.year + 1)]
    if len(starts) > MAX_BINS:
        raise InputError(f"{name!r} spans over {MAX_BINS:,} months. Give 'year' or cut points.")
    labels = [start.year if period == "year" else start.isoformat()[:7] for start in starts]
    return Bins(Column(name), tuple(map(Date.to_number, starts[1:]))), [*labels, None]
