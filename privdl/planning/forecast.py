"""The noise for a budget, the budget for an accuracy, and the rows for a tolerance."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeVar

from privdl.accounting.releases import checked
from privdl.core import answers
from privdl.core.budget import Budget
from privdl.core.query import MAX_ROWS
from privdl.errors import InputError, validating
from privdl.planning.scenario import MAX_SIZE, Priced, Scenario
from privdl.queries import margins
from privdl.queries.sharing import both_guarantees, fallback_epsilon
from privdl.results import BaseResult

Sought = Literal["noise", "epsilon", "size"]
_T = TypeVar("_T")
# Three digits each, so that the epsilon that is shown is the one that was checked.
_EPSILONS = [float(f"{digits}e{power}") for power in range(-8, 2) for digits in range(100, 1000)]
_SIZES = range(1, MAX_SIZE)
_QUESTIONS = (
    "Give an epsilon for the noise that it buys, a margin for the epsilon that it takes, an "
    "epsilon and a tolerance for the rows needed, or a tolerance and the rows for the epsilon."
)


@dataclass(frozen=True, repr=False)
class Forecast(BaseResult):
    """What `plan` found.

    Attributes
    ----------
    epsilon, delta : float
        The budget of all the queries together, at each site.
    sd, margin : float
        Of the noise on one answer, summed over the sites.
    rows : int or None
        At each site.
    assumptions : list of str

    Examples
    --------
    >>> from privdl.planning import plan
    >>> plan(epsilon=1, queries=20).to_dict()["margin"]
    60.0
    """

    sought: Sought
    privacy: str
    protects: str
    assumptions: list[str]
    epsilon: float
    delta: float
    queries: int
    statistic: str
    noise: str
    scale: float  # Of one site's full noise; under local privacy, of all entities' together.
    sd: float
    margin: float
    confidence: float
    tolerance: float | None
    sites: int
    rows: int | None  # At each site.
    size_if_adaptive: int | None  # Rows at each site, or sites under local privacy.
    # Where the sites share the noise:
    colluders: int | None
    fallback_epsilon: float | None  # What holds if more than `colluders` collude.
    unshared_sd: float | None  # What `sd` would be without sharing.

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return asdict(self)

    def __repr__(self) -> str:
        chance, local = f"{self.confidence * 100:.10g}%", self.noise == "local"
        size = f"{self.sites:,} sites" if local else f"{self.rows or 0:,} rows"
        if self.sites > 1 and not local:
            size += f" at each of {self.sites:,} sites"
        budget = f"epsilon {self.epsilon:g}, delta {self.delta:g}"
        lines = []
        if self.sought != "noise":
            lines.append(f"Needed: {size if self.sought == 'size' else budget}.")
        if self.tolerance:
            lines.append(
                f"With {size}, all {self.queries:,} proportion(s) are within ±{self.tolerance:g} "
                f"of the population's, with chance at least {chance}."
            )
        if self.size_if_adaptive and self.size_if_adaptive != (self.sites if local else self.rows):
            lines.append(
                "If queries depend on earlier answers, give each its own part of "
                f"{self.size_if_adaptive:,} {'sites' if local else 'rows a site'}."
            )
        lines.append(
            f"{self.queries:,} {self.statistic}(s) sharing {budget} at each of {self.sites:,} "
            f"site(s) get {self.noise.capitalize() if not local else 'local'} noise. Each has a "
            f"standard deviation of {_round(self.sd)}, and is within ±{_round(self.margin)} with "
            f"chance {chance}."
        )
        if self.colluders is not None:
            both = both_guarantees(self.epsilon, self.colluders, self.fallback_epsilon or 0)
            lines.append(
                "The sites share the noise. If they did not, the standard deviation would be "
                f"{_round(self.unshared_sd or 0)}. The guarantee is {both}."
            )
        if total := self.sites if local else self.sites * (self.rows or 0):
            lines.append(
                f"Divided by the number of rows, that margin is {self.margin / total:.3g}."
            )
        lines.append(f"Under {self.privacy}. {self.protects}")
        return "\n".join(lines + [f"  Assumed: {text}" for text in self.assumptions])


def plan(
    *,
    epsilon: float | None = None,
    delta: float = 0.0,
    queries: int = 1,
    margin: float | None = None,
    tolerance: float | None = None,
    confidence: float = 0.95,
    privacy: str = "example",
    sites: int | None = None,
    rows: int | None = None,
    max_rows: int | None = None,
    neighbours: str | None = None,
    range: tuple[float, float] | None = None,
    shared: bool = False,
    colluders: int | None = None,
) -> Forecast:
    """Plan `queries` counts that share one budget, or sums of a column with this `range`.

    Give `epsilon` to find the noise, or `margin` to find the epsilon. Give `tolerance` with
    `epsilon` to find the rows, or with `rows` to find the epsilon. Nothing is spent.

    Parameters
    ----------
    epsilon, delta : float
        What each site spends on all the queries together.
    queries : int
        How many share the budget equally.
    margin : float, optional
        A bound on the noise on each total.
    tolerance : float, optional
        A bound, for all queries at once, on the distance from an estimated proportion to the
        population's (Theorems 12 and 14 of Balcan, Blum, Fine and Mansour, 2012).
    confidence : float
        The chance that the margin, or the tolerance, holds.
    privacy : {"example", "local", "distributional"}
        Under local privacy the sites take the place of the rows.
    sites, rows : int, optional
        How many sites answer, and the rows at each.
    max_rows, neighbours : optional
        The cap on a person's rows, and "add-remove" or "replace-one", as at the sites.
    range : (float, float), optional
        Plan sums of a column with this range, not counts.
    shared : bool
        Whether the sites share the noise.
    colluders : int, optional
        How many of them may help the analyst. By default, the largest minority.

    Returns
    -------
    Forecast

    Examples
    --------
    >>> from privdl.planning import plan
    >>> round(plan(epsilon=0.1, sites=100).sd), round(plan(epsilon=0.1, sites=100, shared=True).sd)
    (141, 22)
    """
    terms: dict[str, Any] = {"privacy": privacy, "delta": delta, "queries": queries, "range": range}
    terms |= {"confidence": confidence, "max_rows": max_rows, "neighbours": neighbours}
    terms |= {"shared": shared, "colluders": colluders}
    with validating("plan"):
        scenario = Scenario(sites=1 if sites is None else sites, **terms)
    local = scenario.local
    if local and rows is not None:
        raise InputError("Under local privacy each site counts as one row. Give sites, not rows.")
    size = sites if local else rows
    if size is not None:
        size = int(checked("rows", size, 1, MAX_SIZE))
    sought = _sought(scenario, epsilon, margin, tolerance, size)
    # Bad terms are refused here, so that a search can take any later refusal for too much noise.
    Budget(1 if epsilon is None else epsilon, delta)
    scenario.priced(_EPSILONS[-1], 1)

    def margin_of(priced: Priced) -> float:
        return margins.margin(priced.noises, confidence)

    def enough(epsilon: float, size: int, adaptive: bool = False) -> bool:
        if tolerance is not None:
            return scenario.meets(tolerance, epsilon, size, adaptive)
        return margin_of(scenario.priced(epsilon, size)) <= (margin or 0)

    if epsilon is None:
        epsilon = _least(_EPSILONS, lambda amount: enough(amount, size or 1))
        if epsilon is None:
            way_out = "the sample is too small. Give more rows" if tolerance else "allow more error"
            raise InputError(f"No epsilon up to {_EPSILONS[-1]:,g} is enough: {way_out}.")
    if_adaptive = None
    if sought == "size":
        size = _least(_SIZES, lambda count: enough(epsilon, count))
        if_adaptive = _least(_SIZES, lambda count: enough(epsilon, count, adaptive=True))
        if size is None:
            raise InputError("No sample is large enough. Allow more epsilon or a wider tolerance.")
    priced = scenario.priced(epsilon, size or 1)
    parts = scenario.parts
    return Forecast(
        sought=sought,
        privacy=priced.notion.title,
        protects=priced.notion.protects,
        assumptions=_assumptions(scenario, priced, size, tolerance),
        epsilon=float(epsilon),
        delta=float(priced.charge.delta),
        queries=queries,
        statistic="sum" if range else "count",
        noise=priced.notion.noise_name(priced.noise.kind),
        scale=priced.noise.scale,
        sd=answers.deviation(priced.noises),
        margin=margin_of(priced),
        confidence=confidence,
        tolerance=tolerance,
        sites=(size or 1) if local else scenario.sites,
        rows=None if local else size,
        size_if_adaptive=if_adaptive,
        colluders=scenario.sites - parts if parts else None,
        fallback_epsilon=fallback_epsilon(priced.charge, parts) if parts else None,
        unshared_sd=answers.deviation([priced.noise] * scenario.sites) if parts else None,
    )


def _sought(
    scenario: Scenario,
    epsilon: float | None,
    margin: float | None,
    tolerance: float | None,
    size: int | None,
) -> Sought:
    name = "sites" if scenario.local else "rows"
    if tolerance is not None:
        checked("tolerance", tolerance, 1e-9, 0.5)
        if scenario.range or scenario.max_rows:
            raise InputError(
                "A tolerance is for proportions of independent rows. With a range or max_rows, "
                "give a margin."
            )
        if margin is not None or (epsilon is None) == (size is None):
            raise InputError(_QUESTIONS.replace("rows", name))
        return "epsilon" if epsilon is None else "size"
    if (epsilon is None) == (margin is None):
        raise InputError(_QUESTIONS.replace("rows", name))
    if size is None and scenario.privacy != "example":
        raise InputError(
            f"Under {scenario.privacy} privacy the noise depends on the {name}: give them."
        )
    if margin is None:
        return "noise"
    checked("margin", margin, 1e-30, 1e30)
    return "epsilon"


def _least(choices: Sequence[_T], enough: Callable[[_T], bool]) -> _T | None:
    """The first choice that is enough. What is returned was itself tried."""

    def passes(choice: _T) -> bool:
        try:
            return enough(choice)
        except InputError:  # More noise than a site will draw.
            return False

    # Grow first, as a huge sample can need more noise than can be drawn.
    end = 1
    while end < len(choices) and not passes(choices[end - 1]):
        end *= 2
    place = bisect_left(choices, True, end // 2, min(end, len(choices)), key=passes)
    return choices[place] if place < len(choices) else None


def _assumptions(
    scenario: Scenario, priced: Priced, size: int | None, tolerance: float | None
) -> list[str]:
    # With no size given, a row count of 1 was used for pricing. Do not report it.
    said = priced.notion if size else priced.notion.model_copy(update={"rows": None})
    found = list(said.assumptions)
    if priced.charge.entities:
        found.append("The sites are one population, and each answers only one of the queries.")
    if scenario.privacy == "distributional":
        found.append("This plan is each site's whole budget.")
    if tolerance:
        found.append("The rows are independent draws, and the queries are fixed in advance.")
    if not scenario.local and (size or 0) > MAX_ROWS:
        found.append(f"The rows would fit, but a site holds at most {MAX_ROWS:,}. Use more sites.")
    return found


def _round(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
