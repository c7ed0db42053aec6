"""Any analysis with and without noise, beside the sampling error that it has anyway."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from privdl.compare.comparison import NOT_PRIVATE
from privdl.compare.dealing import (
    deal,
    exact_sites,
    load,
    person_numbers,
    simulate,
    simulated_notion,
)
from privdl.compare.numbers import numbers_in
from privdl.core.budget import Budget
from privdl.core.notions import Privacy
from privdl.core.table import PrivateTable
from privdl.errors import InputError
from privdl.ingest.tables import Dialect
from privdl.queries import Schema
from privdl.queries.plan import Progress
from privdl.queries.sharing import assumed_colluders
from privdl.report.page import render
from privdl.results import TableResult

# Noise of half the sampling error widens an interval by 12%. It has stopped mattering to an
# analysis when it is that small for nine numbers in ten.
NEGLIGIBLE, MOST = 0.5, 0.9
RESAMPLES = 30


@dataclass(frozen=True)
class Compared:
    """One number of an analysis, at one epsilon."""

    number: str
    epsilon: float
    exact: float
    sampling_error: float  # The sd of the exact number over resamples of the rows.
    private: float  # From the first run.
    noise: float  # The RMS distance of all runs from the exact number.
    ratio: float  # Of the noise to the sampling error.


@dataclass(frozen=True, repr=False)
class AnalysisComparison(TableResult):
    """What noise does to each number of an analysis.

    Attributes
    ----------
    results : tuple of Compared
    runs : int

    Examples
    --------
    >>> from privdl.compare import compare_analysis
    >>> import privdl
    >>> data = privdl.planted.box(200, dimensions=1)
    >>> def average(sites, epsilon):
    ...     return privdl.mean(sites, "x0", epsilon=epsilon)
    >>> len(compare_analysis(data.train, data.schema, average, epsilons=[1, 2], runs=3).to_frame())
    2
    """

    results: tuple[Compared, ...]
    runs: int

    @property
    def epsilons(self) -> list[float]:
        return sorted({result.epsilon for result in self.results})

    def enough_epsilon(self, number: str | None = None) -> float | None:
        """The least epsilon tried from which on the noise is at most half the sampling error.

        That is for one `number`, or else for nine in ten of them. None if no epsilon was enough.
        """
        results, enough = [r for r in self.results if number in (None, r.number)], None
        if not results:
            raise InputError(f"The analysis has no number named {number!r}.")
        for epsilon in reversed(self.epsilons):
            if np.mean([r.ratio <= NEGLIGIBLE for r in results if r.epsilon == epsilon]) < MOST:
                break
            enough = epsilon
        return enough

    @property
    def verdict(self) -> str:
        """At what epsilon the noise stops mattering, in words."""
        which = " for nine numbers in ten" if len(self.results) > len(self.epsilons) else ""
        if (enough := self.enough_epsilon()) is None:
            return (
                f"The noise still matters at epsilon {self.epsilons[-1]:g}: it is not yet down to "
                f"half the sampling error{which}."
            )
        return (
            f"The noise stops mattering at epsilon {enough:g}: from there on it is at most half "
            f"the sampling error{which}."
        )

    def records(self) -> list[dict[str, Any]]:
        """A line for each number and epsilon, with the fields of `Compared`."""
        return [asdict(result) for result in self.results]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. What is not finite is None."""
        results = [
            {k: v if k == "number" or math.isfinite(v) else None for k, v in asdict(r).items()}
            for r in self.results
        ]
        return {"runs": self.runs, "enough_epsilon": self.enough_epsilon(), "results": results}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and lines for people to read: a number a line."""
        lines: dict[str, list[str]] = {}
        for r in self.results:
            line = lines.setdefault(r.number, [r.number, _text(r.exact, r.sampling_error)])
            line.append(_text(r.private, r.noise))
        for number, line in lines.items():
            enough = self.enough_epsilon(number)
            line.append("more" if enough is None else f"{enough:g}")
        noisy = [f"epsilon {epsilon:g} ±noise" for epsilon in self.epsilons]
        return ["number", "exact ±sampling", *noisy, "epsilon needed"], list(lines.values())

    def plot(self) -> Any:
        """A Matplotlib figure of each number's noise, in sampling errors, against epsilon."""
        from privdl.report.noise import plot_noise

        ratios: dict[str, list[float]] = {}
        for result in self.results:
            ratios.setdefault(result.number, []).append(result.ratio)
        return plot_noise(self.epsilons, ratios, NEGLIGIBLE)

    def to_html(self) -> str:
        """The plot and the table, as one self-contained page."""
        return render("analysis_comparison.html", comparison=self, not_private=NOT_PRIVATE)

    @property
    def note(self) -> str:
        return f"{self.verdict}\n{NOT_PRIVATE}"


def _text(value: float, error: float) -> str:
    if not 0 < error < math.inf:
        return f"{value:,.6g}" + " ±inf" * (error == math.inf and math.isfinite(value))
    places = max(1 - math.floor(math.log10(max(error, 1e-6 * abs(value)))), 0)
    return f"{value:z,.{places}f} ±{error:,.{places}f}"


def compare_analysis(
    data: Any,
    schema: Schema,
    analysis: Callable[..., Any],
    *,
    epsilons: Sequence[float],
    delta: float = 0.0,
    privacy: Privacy = "example",
    sites: int | None = None,
    shared: bool = False,
    colluders: int | None = None,
    runs: int = 20,
    seed: int = 0,
    dialect: Dialect | None = None,
    progress: Progress | None = None,
) -> AnalysisComparison:
    """Run an analysis at several epsilons and without noise, on rows that you hold.

    It reads raw rows and seeds its noise, so it is not itself private.

    Parameters
    ----------
    analysis : callable
        Called as ``analysis(sites, epsilon=...)``, with `delta` and `shared` too if they are given.
        It returns a statistic, a description, a difference, survival curves, a fitted regression,
        numbers, or a dict of those.
    data, schema, epsilons, delta, privacy, sites, shared, colluders, runs, seed, dialect, progress
        As for `compare`.

    Returns
    -------
    AnalysisComparison

    Examples
    --------
    >>> from privdl.compare import compare_analysis
    >>> import functools, pandas as pd, privdl
    >>> rows, schema = pd.DataFrame({"x": range(500)}), privdl.Schema.of({"x": {"range": [0, 500]}})
    >>> mean = functools.partial(privdl.mean, column="x")
    >>> compare_analysis(rows, schema, mean, epsilons=[0.03, 3], runs=5).enough_epsilon()
    3.0
    """
    budgets = [Budget(epsilon, delta) for epsilon in sorted(set(epsilons))]
    if not (callable(analysis) and budgets and 1 <= runs <= 10_000 and seed >= 0):
        raise InputError("Give a function, an epsilon, 1 to 10,000 runs and a seed of 0 or more.")
    terms: dict[str, Any] = {"delta": delta} if delta else {}
    sharing = {"shared": True} if shared else {}
    _check_takes(analysis, ["epsilon", *terms, *sharing])
    notion, rng = simulated_notion(privacy, sites), np.random.default_rng(seed)
    given = data if isinstance(data, list | tuple) else [data]
    assumed = assumed_colluders(len(given) if sites is None else sites, shared, colluders)
    tables = deal([load(part, schema, dialect, notion.person) for part in given], sites, rng)

    def exactly(parts: Sequence[PrivateTable]) -> dict[str, float]:
        return numbers_in(analysis(exact_sites(parts), epsilon=float(budgets[-1].epsilon), **terms))

    def privately(budget: Budget) -> dict[str, float]:
        oracles = simulate(tables, notion, budget, rng, assumed)
        return numbers_in(analysis(oracles, epsilon=float(budget.epsilon), **terms, **sharing))

    exact = pd.Series(exactly(tables))
    resampled = [exactly([_resampled(table, rng) for table in tables]) for _ in range(RESAMPLES)]
    sampling = pd.DataFrame(resampled, columns=exact.index).replace([-np.inf, np.inf], np.nan).std()
    results = []
    for done, budget in enumerate(budgets, 1):
        noisy = pd.DataFrame([privately(budget) for _ in range(runs)], columns=exact.index)
        # Two medians that are not reached agree. A run that lacks a number is infinitely far off.
        agree = (noisy == exact) | (noisy.isna() & exact.isna())
        noise = ((noisy - exact).mask(agree, 0).fillna(np.inf) ** 2).mean() ** 0.5
        ratio = (noise / sampling).mask(noise == 0, 0).fillna(np.inf)
        figures = zip(exact.index, exact, sampling, noisy.iloc[0], noise, ratio, strict=True)
        results += [Compared(name, float(budget.epsilon), *rest) for name, *rest in figures]
        if progress:
            progress(done / len(budgets))
    return AnalysisComparison(tuple(results), runs)


def _check_takes(analysis: Callable[..., Any], keywords: Sequence[str]) -> None:
    try:
        inspect.signature(analysis).bind(None, **dict.fromkeys(keywords))
    except TypeError as error:
        call = ", ".join(f"{keyword}=..." for keyword in keywords)
        raise InputError(
            f"The analysis is called as analysis(sites, {call}), so give it parameters with "
            f"those names: {error}."
        ) from None


def _resampled(table: PrivateTable, rng: np.random.Generator) -> PrivateTable:
    """A Poisson bootstrap, so that counts vary too. A person's rows go together."""
    times = rng.poisson(1, table.size)[person_numbers(table)]
    return table.take(np.repeat(np.arange(table.size), times))
