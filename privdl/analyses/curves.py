"""Survival curves by group."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from privdl.core.budget import Amount
from privdl.core.expressions import Floats
from privdl.core.schema import Date
from privdl.core.work import Work
from privdl.errors import InputError
from privdl.protocols.statistics.events import BinaryOutcome
from privdl.protocols.statistics.grouping import BinsOption, Groups, Names, one_column
from privdl.protocols.statistics.lifetables import Curve, LifeTable, most_times
from privdl.protocols.statistics.results import frame_of, p_text
from privdl.queries.federation import Sites, federation
from privdl.queries.filters import Where, condition
from privdl.queries.guarantee import Guarantee, rows_per_person
from privdl.queries.plan import Epsilon
from privdl.queries.spending import Job, Spending, delivering, spend
from privdl.report.page import render
from privdl.results import TableResult

MAX_CURVES = 100
_COLUMNS = ("time", "survival", "low", "high", "at_risk")


@dataclass(frozen=True)
class LogRank:
    """The test that all groups have one hazard. Its variance counts the noise."""

    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True, repr=False, eq=False)
class Survival(TableResult):
    """Kaplan–Meier curves, with 95% bands that count both sampling and noise.

    A band holds at each time, not at all at once. A curve ends where the noise hides its rows.

    Attributes
    ----------
    log_rank : LogRank or None
        Its `statistic`, `df` and `p_value`. None without groups. Rows that lack a group have
        a curve of their own, and no part in the test.
    guarantee : Guarantee
    """

    time: str
    event: str
    by: str  # The columns that divide the groups, in words.
    curves: dict[Any, Curve]
    log_rank: LogRank | None
    guarantee: Guarantee

    @property
    def p_value(self) -> float | None:
        """Of the log-rank test."""
        return self.log_rank.p_value if self.log_rank else None

    def medians(self) -> Any:
        """For each group: n, and the median with its limits, infinite where not reached."""
        return frame_of(self._medians(), ["group"])

    def _medians(self) -> list[dict[str, Any]]:
        return [
            {"group": group, "n": int(c.at_risk[0]), "median": _halfway(c.times, c.survival)}
            | {"low": _halfway(c.times, c.low) if c.at_risk[0] else float(c.times[0])}
            | {"high": _halfway(c.times, c.high)}
            for group, c in self.curves.items()
        ]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"group": group} | dict(zip(_COLUMNS, line, strict=True))
            for group, curve in self.curves.items()
            for line in np.column_stack(list(vars(curve).values())).tolist()
        ]

    def to_frame(self) -> Any:
        """The curves: group, time, survival, low, high, and the rows still `at_risk` after it."""
        return frame_of(self.records(), ["group"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. A median that is not reached is None."""
        medians = [{k: None if v == math.inf else v for k, v in m.items()} for m in self._medians()]
        return (
            {"time": self.time, "event": self.event, "medians": medians}
            | {"log_rank": self.log_rank and vars(self.log_rank), "curves": self.records()}
            | {"guarantee": self.guarantee.model_dump(mode="json")}
        )

    def plot(self) -> Any:
        """A Matplotlib figure of the curves and their bands."""
        from privdl.report.survival import plot_survival

        test = f"log-rank {p_text(self.log_rank.p_value)}" if self.log_rank else ""
        return plot_survival(self.curves, self.time, self.event, f"{test}\n\n{self.by}")

    def to_html(self) -> str:
        """The plot and the medians, as one self-contained page."""
        return render("survival.html", survival=self)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and lines for people to read."""
        lines = []
        for each in self._medians():
            median, low, high = (_time_text(each[key]) for key in ("median", "low", "high"))
            known = [f"{each['n']:,}", median, low if low == high else f"{low} to {high}"]
            lines.append(
                [str(each["group"]), *(known if each["n"] else ["?", "?", "too few rows"])]
            )
        return ["group", "n", f"median {self.time}", "95% interval"], lines

    @property
    def note(self) -> str:
        test = self.log_rank and (
            f"Log-rank chi-squared {self.log_rank.statistic:.1f} on {self.log_rank.df} df, "
            f"{p_text(self.log_rank.p_value)}. "
        )
        return (
            f"The event is {self.event}. {test or ''}Intervals count both sampling and noise. "
            f"{'Each n is a noisy count. ' * self.guarantee.private}"
            f"Spent: {self.guarantee}."
        )


def _halfway(times: Floats, survival: Floats) -> float:
    return float(times[survival <= 0.5 + 1e-12].min(initial=math.inf))


def _time_text(time: float) -> str:
    return "not reached" if time == math.inf else f"{time:,.0f}" if time >= 1000 else f"{time:.4g}"


@delivering
def survival(
    sites: Sites,
    time: str,
    event: str,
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
) -> Survival:
    """Kaplan–Meier curves by group, with median survival and a log-rank test.

    Rows that lack the time or the event are left out.

    Parameters
    ----------
    time : str
        The numeric column of how long each row was followed.
    event : str
        A filter such as ``"status=dead"``, or a column with two categories. Its event is 1, true
        or yes if it has one, and otherwise the last category. Other rows are censored.
    sites, by, bins, where, epsilon, delta, share, shared, analyst, purpose, resume
        As for `count`.

    Returns
    -------
    Survival

    Examples
    --------
    >>> import pandas as pd, privdl
    >>> schema = privdl.Schema.of({"days": {"range": [0, 99]}, "died": {"categories": [0, 1]}})
    >>> site = privdl.ExactSite(pd.DataFrame({"days": [5, 9, 30], "died": [1, 1, 0]}), schema)
    >>> privdl.survival(site, time="days", event="died", epsilon=1).medians()["median"].item()
    9.0
    """
    sites = federation(sites)
    spec = (schema := sites.schema).numeric(time := one_column(time, schema))
    if isinstance(spec, Date):
        raise InputError(f"{time!r} holds dates. Derive the time followed with `days_between`.")
    outcome, groups = BinaryOutcome.of(event, schema), Groups.of(sites, by, bins)
    if len(groups.keys) > MAX_CURVES:
        raise InputError(f"{len(groups.keys):,} groups are too many: the most is {MAX_CURVES}.")
    kept = condition(where, schema)
    passes = 60 + sum(len(node.walk()) for node in (groups.cells, outcome.cells, kept) if node)
    job = Job(
        f"survival to {outcome.name}{groups.suffix}",
        f"{time} {outcome.cells.key} {groups.cells.key}",
        partial(LifeTable.ask, time=time, event=outcome, groups=groups),
        steps=2,
        work=Work(passes, 0, 3 * len(groups.keys) * (most_times(groups) + 3)),
        where=kept,
    )
    spending = Spending(epsilon, delta, share, shared, analyst, purpose, resume)
    table, guarantee = spend(sites, job, spending)

    repeats = rows_per_person(guarantee.sites)
    names = groups.names if groups.labels else ["overall"]
    declared = np.array([None not in key for key in groups.keys])
    shown = np.flatnonzero(declared | table.clearly_held).tolist()
    curves = {names[i]: table.curve(i, 0.95, repeats, spec.range[0]) for i in shown}
    test = LogRank(*table.log_rank(declared, repeats)) if groups.labels else None
    return Survival(time, outcome.name, " and ".join(groups.labels), curves, test, guarantee)
