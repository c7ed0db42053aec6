"""The difference between two groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from privdl.core.budget import Amount
from privdl.core.schema import Date, Numeric
from privdl.errors import InputError
from privdl.protocols.statistics.contrasts import LINKS, GroupContrast, Means, Risks, TwoSamples
from privdl.protocols.statistics.events import BinaryOutcome, is_filter
from privdl.protocols.statistics.grouping import BinsOption, Groups, one_column
from privdl.protocols.statistics.results import frame_of, nearest_date, p_text, rounded
from privdl.protocols.statistics.summaries import Summarise
from privdl.queries import Counts
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.guarantee import Guarantee, rows_per_person
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Spending, delivering, spend
from privdl.results import BaseResult


@dataclass(frozen=True, repr=False, eq=False)
class Difference(BaseResult):
    """One group against another, in the population that the rows were drawn from.

    Attributes
    ----------
    value, low, high : float
        The estimate and its 95% interval. A ratio that the noise hides runs from 0 to infinity.
    p_value : float
        Two-sided, for no difference. Like the interval, it counts both sampling and noise.
    groups : tuple
        The group, and the reference that it is compared with.
    each : tuple of float
        The mean or the risk in each of those.
    guarantee : Guarantee
    """

    outcome: str
    by: str
    groups: tuple[Any, Any]
    contrast: GroupContrast
    guarantee: Guarantee
    dates: bool = False  # If so, the means are dates and their difference is in days.

    @property
    def value(self) -> float:
        """The estimate of the measure."""
        return self.contrast.value

    @property
    def low(self) -> float:
        return self.interval()[0]

    @property
    def high(self) -> float:
        return self.interval()[1]

    @cached_property
    def p_value(self) -> float:
        return self.contrast.p_value

    @property
    def each(self) -> tuple[float, ...]:
        return tuple(self.contrast.pair.value.tolist())

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The limits for the population's value. They count both sampling and noise."""
        return self.contrast.interval(confidence)

    def records(self) -> list[dict[str, Any]]:
        """One line: outcome, measure, group, reference, value, low, high and p_value."""
        return [
            {"outcome": self.outcome, "measure": self.contrast.measure}
            | dict(zip(("group", "reference"), self.groups, strict=True))
            | {"value": self.value, "low": self.low, "high": self.high, "p_value": self.p_value}
        ]

    def to_frame(self) -> Any:
        """`records` as a DataFrame."""
        return frame_of(self.records(), ["group", "reference"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. An infinite limit is None."""
        record = {k: None if v == math.inf else v for k, v in self.records()[0].items()}
        return record | {
            "each": list(self.each),
            "guarantee": self.guarantee.model_dump(mode="json"),
        }

    def __repr__(self) -> str:
        value, low, high = rounded(self.value, self.low, self.high)
        each = [nearest_date(x) if self.dates else f"{float(f'{x:.4g}'):,.15g}" for x in self.each]
        sides = " against ".join(map("{} ({})".format, self.groups, each))
        value += " days" * self.dates
        return (
            f"{self.outcome} by {self.by}: {sides}\n"
            f"{self.contrast.measure.replace('_', ' ')} {value} "
            f"(95% interval {low} to {high}), {p_text(self.p_value)}\n"
            f"The interval counts both sampling and noise. Spent: {self.guarantee}."
        )


@delivering
def difference(
    sites: Sites,
    column: str,
    *,
    by: str,
    measure: str | None = None,
    groups: Sequence[Any] | None = None,
    bins: BinsOption = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> Difference:
    """Compare the mean of a column, or the risk of an event, between two groups.

    Parameters
    ----------
    column : str
        A numeric column, or an event: a filter such as ``"status=dead"``, or a column with two
        categories. Its event is 1, true or yes if it has one, and otherwise the last category.
    by : str
        The column that holds the groups.
    measure : {"mean_difference", "risk_difference", "risk_ratio", "odds_ratio"}, optional
        By default, a difference.
    groups : (group, reference), optional
        Needed if `by` has more than two. By default, the second against the first.
    sites, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Difference

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.difference(site, "age>=35", by="sex", measure="risk_ratio", epsilon=1).groups
    ('m', 'f')
    """
    sites = federation(sites)
    schema = sites.schema
    divided = Groups.of(sites, one_column(by, schema, site=True), bins)
    places, kept = _two_of(divided, groups), condition(where, schema)
    numeric = not is_filter(column, schema) and isinstance(
        schema[column := one_column(column, schema)], Numeric
    )
    measure = str(measure or ("mean_difference" if numeric else "risk_difference"))
    measure = "mean_difference" if measure == "mean" else measure.replace("-", "_")
    if measure not in LINKS:
        raise InputError(f"measure must be one of {', '.join(LINKS)}, not {measure!r}.")
    if column in divided.labels:
        raise InputError(f"{column!r} cannot be both the outcome and the groups.")
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    pair: TwoSamples
    if measure == "mean_difference":
        if not numeric:
            raise InputError(f"{column!r} is not a column of numbers. Try risk_difference.")
        name = f"difference in {column}{divided.suffix}"
        job = Summarise([column], divided, moments=True).job(name, schema, kept)
        found, guarantee = spend(sites, job, spending)
        members = np.eye(len(divided.keys), dtype=bool)[places]
        pair = Means(found.moments[column], members, rows_per_person(guarantee.sites))
    else:
        column = (event := BinaryOutcome.of(column, schema)).name
        query = Counts((divided.crossed(event.cells),), kept)
        answer, guarantee = divided.ask_once(
            sites, query, f"risk of {column}{divided.suffix}", spending
        )
        events, others, _ = answer.values.reshape(-1, 3)[places].T
        repeats = rows_per_person(guarantee.sites)
        pair = Risks(events, others, answer.noises, repeats, "ratio" in measure)
    compared = divided.names[places[0]], divided.names[places[1]]
    dates = measure == "mean_difference" and isinstance(schema[column], Date)
    contrast = GroupContrast(pair, measure)
    return Difference(column, next(iter(divided.labels)), compared, contrast, guarantee, dates)


def _two_of(divided: Groups, chosen: Sequence[Any] | None) -> list[int]:
    """The positions of the group and of its reference."""
    known = [str(label) for (label,) in divided.keys if label is not None]
    if chosen is None and len(known) == 2:
        return [1, 0]
    names = [str(name) for name in chosen] if isinstance(chosen, list | tuple) else []
    if len(set(names)) != 2 or len(names) != 2 or not set(names) <= set(known):
        raise InputError(
            "Name the two groups to compare, as groups=(GROUP, REFERENCE) or --groups GROUP "
            f"REFERENCE. There are: {', '.join(known[:30])}."
        )
    return [known.index(name) for name in names]
