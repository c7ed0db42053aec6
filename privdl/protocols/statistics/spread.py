"""Statistics that first find where the rows lie: standard deviations, medians and quantiles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from privdl.core.budget import Amount
from privdl.core.expressions import Floats
from privdl.core.schema import Date
from privdl.errors import InputError
from privdl.protocols.statistics.grouping import BinsOption, Groups, Names, one_column
from privdl.protocols.statistics.histograms import Distribution, Members
from privdl.protocols.statistics.moments import ClippedMoments
from privdl.protocols.statistics.results import Ends, Statistic
from privdl.protocols.statistics.summaries import MAX_LEVELS, Summarise
from privdl.queries import Noise
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.margins import reach
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Spending, delivering, spend


@dataclass(frozen=True)
class Deviations:
    moments: ClippedMoments
    members: Members

    @property
    def noises(self) -> tuple[Noise, ...]:
        return self.moments.noises

    @property
    def value(self) -> Floats:
        return self.moments.std(self.members)

    @property
    def sd(self) -> Floats:
        shown = replace(self, moments=replace(self.moments, hidden=False))
        return np.ptp(shown.interval(0.68), axis=0) / 2

    def interval(self, confidence: float) -> Ends:
        low, high = self.moments.std_limits(self.members, reach(self.noises, confidence))
        return np.minimum(low, self.value), np.maximum(high, self.value)


@dataclass(frozen=True)
class Quantiles:
    """A line for each set of groups, and a column for each level."""

    distribution: Distribution
    members: Members
    levels: Floats

    @property
    def noises(self) -> tuple[Noise, ...]:
        return self.distribution.histograms[-1].noises

    @cached_property
    def value(self) -> Floats:
        return self.distribution.quantiles(self.members, self.levels)

    @property
    def sd(self) -> Floats:
        return np.ptp(self.interval(0.68), axis=0) / 2

    def limits(self, confidence: float) -> Ends:
        limits = [self.distribution.limits(self.members, q, confidence) for q in self.levels]
        low, high = np.transpose(limits, (1, 2, 0))
        return low, high

    def interval(self, confidence: float) -> Ends:
        low, high = self.limits(confidence)
        return np.minimum(low, self.value), np.maximum(high, self.value)


@delivering
def std(
    sites: Sites,
    column: str,
    *,
    by: Names = None,
    bins: BinsOption = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> Statistic:
    """The standard deviation of a numeric column, with divisor n − 1.

    Values are clipped to where the rows were seen, so a range that is too wide costs little.

    Parameters
    ----------
    column : str
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic
        Its interval also allows for a long tail, or outliers, that the noise hides.

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> round(privdl.std(site, "age", epsilon=1).value, 2)
    26.46
    """
    sites = federation(sites)
    low, high = (schema := sites.schema).numeric(column := one_column(column, schema)).range
    groups = Groups.of(sites, by, bins)
    name = f"sd of {column}{groups.suffix}"
    job = Summarise([column], groups, moments=True).job(name, schema, condition(where, schema))
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    found, guarantee = spend(sites, job, spending)
    estimate = Deviations(found.moments[column], np.eye(len(groups.keys), dtype=bool))
    return Statistic(name, estimate, guarantee, groups.labels, widest=0.45 * (high - low))


@delivering
def quantile(
    sites: Sites,
    column: str,
    q: float | Sequence[float],
    *,
    by: Names = None,
    bins: BinsOption = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> Statistic:
    """One or more quantiles of a numeric column, from histograms that close in on them.

    Parameters
    ----------
    column : str
    q : float or list of float
        Between 0 and 1. A list adds a last axis, named "quantile".
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.quantile(site, "age", [0.25, 0.75], epsilon=1).value
    array([35., 60.])
    """
    sites = federation(sites)
    spec = (schema := sites.schema).numeric(column := one_column(column, schema))
    groups, several = Groups.of(sites, by, bins), isinstance(q, Iterable)
    levels = list(q) if isinstance(q, Iterable) else [q]
    if not (
        0 < len(levels) <= MAX_LEVELS and all(isinstance(p, Real) and 0 < p < 1 for p in levels)
    ):
        raise InputError(
            f"Give 1 to {MAX_LEVELS} quantiles, each above 0 and below 1, as in 0.9, not {q!r}. "
            "The least and the greatest value rest on one row, so noise would hide them."
        )
    levels, labels = [float(p) for p in levels], groups.labels
    what = "quantiles" if several else "median" if q == 0.5 else f"{levels[0]:g} quantile"
    name = f"{what} of {column}{groups.suffix}"
    job = Summarise([column], groups, levels=levels).job(name, schema, condition(where, schema))
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    found, guarantee = spend(sites, job, spending)
    members = np.eye(len(groups.keys), dtype=bool)
    estimate = Quantiles(found.distributions[column], members, np.array(levels))
    widest = 0.9 * (spec.range[1] - spec.range[0])
    if several:
        labels = labels | {f"quantile of {column}" if "quantile" in labels else "quantile": levels}
    return Statistic(name, estimate, guarantee, labels, isinstance(spec, Date), widest)


def median(
    sites: Sites,
    column: str,
    *,
    by: Names = None,
    bins: BinsOption = None,
    where: Where = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
    analyst: str = "",
    purpose: str = "",
    resume: str | None = None,
) -> Statistic:
    """The median of a numeric column: `quantile` at 0.5.

    Parameters
    ----------
    column : str
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.median(site, "age", epsilon=1).value
    40.0
    """
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    return quantile(sites, column, 0.5, by=by, bins=bins, where=where, **vars(spending))
