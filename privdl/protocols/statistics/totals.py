"""Statistics that take one query: counts, sums, means, histograms and cross-tables."""

import builtins
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privdl.core.answers import deviation
from privdl.core.budget import Amount
from privdl.core.expressions import Floats
from privdl.core.query import MAX_BOUND, MAX_ROWS
from privdl.core.schema import Categorical, Date
from privdl.errors import InputError
from privdl.protocols.statistics.grouping import (
    BinsOption,
    Groups,
    Names,
    columns_named,
    one_column,
)
from privdl.protocols.statistics.results import Ends, Statistic
from privdl.protocols.statistics.scalars import nearest, remainder, scaled
from privdl.queries import Column, Counts, Noise, OneHot, Sum
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.margins import margin
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Spending, delivering

# A sum's remainders are magnified so much. That takes 0.1 to 0.2% of the sensitivity.
_MAGNIFIED = 2.0**16


@dataclass(frozen=True)
class Total:
    """Noisy totals, which truncation at the sites has moved by at most `truncation`."""

    value: Floats
    noises: tuple[Noise, ...]
    truncation: float = 0.0

    @property
    def sd(self) -> float:
        return deviation(self.noises)

    def interval(self, confidence: float) -> Ends:
        width = margin(self.noises, confidence) + self.truncation
        return self.value - width, self.value + width


@dataclass(frozen=True)
class Mean:
    """With u the value scaled to [0, 1], the noisy totals of u and of 1 − u give the mean."""

    totals: Floats  # Those of u for each group, then those of 1 − u.
    noises: tuple[Noise, ...]
    range: tuple[float, float]

    @property
    def _scaled(self) -> Floats:
        above, below = self.totals.clip(min=0)
        return np.divide(above, above + below, np.full(len(above), 0.5), where=above + below > 0)

    @property
    def value(self) -> Floats:
        return np.interp(self._scaled, (0, 1), self.range)

    @property
    def sd(self) -> Floats:
        spread = np.hypot(self._scaled, 1 - self._scaled) * deviation(self.noises)
        return np.ptp(self.range) * spread / self.totals.sum(axis=0).clip(min=1)

    def interval(self, confidence: float) -> Ends:
        """Fieller's: at the true scaled mean t, the first total less t times both is pure noise.

        That noise, (1 − t)·z₁ − t·z₂, is widest for t far from ½ (Proschan, 1965). So the
        margin at t = 0 bounds t, and the margin at the far end of that bound narrows it.
        """
        rows, far = self.totals.sum(axis=0), np.zeros(self.totals.shape[1])
        truncation = max(noise.unit for noise in self.noises)  # Of each row's u.
        for _ in range(2):
            width = np.empty(len(far))
            for t in np.unique(far):
                noises = [noise.times(part) for noise in self.noises for part in (t, 1 - t)]
                width[far == t] = margin(noises, confidence)
            ends = (self.totals[0] + np.array([-width, width])) / np.where(rows > 0, rows, 1)
            ends = np.where(rows > 0, ends + truncation * np.array([[-1], [1]]), [[0], [1]]).clip(
                0, 1
            )
            far = np.floor(np.minimum(ends[0], 1 - ends[1]) * 32) / 32  # Few margins to compute.
        low, high = np.interp(ends, (0, 1), self.range)
        return low, high


@delivering
def count(
    sites: Sites,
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
    """The number of rows.

    Parameters
    ----------
    sites : Site, list of Site, or Study
    by : str or list of str, optional
        Columns that divide the rows into groups, or "site". All groups together cost as much as
        one.
    bins : int, list, "month", "year" or dict, optional
        How to divide a numeric column: into so many equal parts of its range (10 by default), at
        these cut points, or by the calendar. A dict gives each column its own.
    where : dict, str or list of str, optional
        Filters that must all hold, such as ``{"sex": "f"}`` or ``"age>=65"``.
    epsilon : float, or a list with one for each site
        The privacy cost of the whole call, charged at each site. A larger one gives less noise
        and less protection: one site's count has a standard deviation of about 1.4 / epsilon.
    delta : float
        The small chance that the guarantee fails. Above 0, it allows Gaussian noise.
    share : float, optional
        With a study, the part of it to spend, in place of `epsilon` and `delta`.
    shared : bool
        Whether sites on one roster share the noise.
    analyst, purpose : str
        For the ledgers.
    resume : str, optional
        The plan of an interrupted call, to finish without paying again.

    Returns
    -------
    Statistic
        Counts are not rounded up to 0, so that they add up without bias.

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.count(site, where="age<65", epsilon=1).value
    2.0
    """
    sites = federation(sites)
    groups = Groups.of(sites, by, bins)
    query = Counts((groups.cells,), condition(where, sites.schema))
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    answer, guarantee = groups.ask_once(sites, query, name := f"count{groups.suffix}", spending)
    return Statistic(name, Total(answer.values, answer.noises), guarantee, groups.labels)


@delivering
def sum(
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
    """The total of a numeric column, each value clipped to its range. Missing values add 0.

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
    >>> privdl.sum(site, "age", by="sex", epsilon=1).value
    array([70., 80.,  0.])
    """
    sites = federation(sites)
    value = Column(column := one_column(column, schema := sites.schema))
    if isinstance(schema.numeric(column), Date):
        raise InputError(f"{column!r} holds dates, which have no sum. Try mean or median.")
    groups = Groups.of(sites, by, bins)
    features, kept = (OneHot(groups.cells),), condition(where, schema)
    query, name = Sum((value,), features, where=kept), f"sum of {column}{groups.suffix}"
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    # A site truncates each value to a multiple of `unit`, so the loss grows with the rows.
    if all(site.public_size for site in sites):
        answer, guarantee = groups.ask_once(sites, query, name, spending)
        rows = builtins.sum(site.public_size or 0 for site in sites)
        total = Total(answer.values, answer.noises, rows * max(n.unit for n in answer.noises))
        return Statistic(name, total, guarantee, groups.labels)
    # Where their number is private, ask for those multiples and for the remainders, magnified.
    bound = query.longest(schema, 1) * (1 + 2 * _MAGNIFIED / MAX_BOUND)
    unit = 2.0 ** np.frexp(bound)[1] / MAX_BOUND
    parts = nearest(value, unit), scaled(remainder(value, unit), 0, _MAGNIFIED)
    bound = query.longest(schema, 1) + unit * (1 + _MAGNIFIED / 2)
    answer, guarantee = groups.ask_once(sites, Sum(parts, features, bound, kept), name, spending)
    wholes, remainders = answer.parts()
    noises = (*answer.noises, *(noise.times(1 / _MAGNIFIED) for noise in answer.noises))
    lost = builtins.sum(noise.unit for noise in answer.noises) * MAX_ROWS / _MAGNIFIED
    total = Total(wholes + remainders / _MAGNIFIED, noises, lost)
    return Statistic(name, total, guarantee, groups.labels)


@delivering
def mean(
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
    """The mean of a numeric column's values that are not missing.

    The noise is in proportion to the column's range. If that is far too wide, use `describe`.

    Parameters
    ----------
    column : str
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic
        The interval of a group with no rows is the whole range.

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> round(privdl.mean(site, "age", epsilon=1).value)
    50
    """
    sites = federation(sites)
    value = Column(column := one_column(column, schema := sites.schema))
    if isinstance(schema[column], Categorical):
        raise InputError(
            f"{column!r} holds categories, and a mean needs numbers. For the percentage in each, "
            "use describe."
        )
    low, high = (spec := schema.numeric(column)).range
    groups = Groups.of(sites, by, bins)
    # u + (1 − u) = 1, so the row count comes at no further cost.
    parts = scaled(value, low, 1 / (high - low)), scaled(value, high, -1 / (high - low))
    query = Sum(parts, (OneHot(groups.cells),), 1.0, condition(where, schema))
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    answer, guarantee = groups.ask_once(
        sites, query, name := f"mean of {column}{groups.suffix}", spending
    )
    estimate = Mean(answer.values.reshape(2, -1), answer.noises, (low, high))
    return Statistic(
        name, estimate, guarantee, groups.labels, isinstance(spec, Date), 0.9 * (high - low)
    )


def histogram(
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
    """Counts of one column's categories or bins, for the cost of one count.

    Parameters
    ----------
    column : str
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic
        The last cell is for missing values.

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.histogram(site, "age", bins=[65], epsilon=1).value
    array([2., 1., 0.])
    """
    sites = federation(sites)
    columns = [
        *columns_named(by, sites.schema, site=True),
        one_column(column, sites.schema, site=True),
    ]
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    return count(sites, by=columns, bins=bins, where=where, **vars(spending))


@delivering
def crosstab(
    sites: Sites,
    *columns: str | Sequence[str],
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
    """Counts for every combination of the columns' categories or bins.

    Parameters
    ----------
    *columns : str, or one list of them
    sites, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Statistic

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"age": {"range": [0, 100]}, "sex": {"categories": ["f", "m"]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"age": [30, 40, 80], "sex": list("ffm")}), schema)
    >>> privdl.crosstab(site, "sex", "age", bins={"age": [65]}, epsilon=1).value[0]
    array([2., 0., 0.])
    """
    sites = federation(sites)
    if not (
        names := [n for given in columns for n in columns_named(given, sites.schema, site=True)]
    ):
        raise InputError("Name one or more different columns.")
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    return count(sites, by=names, bins=bins, where=where, **vars(spending))
