"""How wide a regression's intervals would be, from a rehearsal on made-up rows."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from privdl.core.answers import Answer, Noise
from privdl.core.budget import Amount
from privdl.core.oracle import Grant
from privdl.core.query import Query
from privdl.core.rows import blocks
from privdl.core.table import PrivateTable
from privdl.errors import InputError
from privdl.protocols import Protocol
from privdl.protocols.regression import GLM, Cox
from privdl.protocols.regression.inference import indicator
from privdl.queries import Categorical, Column, Plan, Schema
from privdl.queries.federation import Sites, federation
from privdl.queries.formulas import Formula, columns_of, every_column
from privdl.queries.plan import Epsilon
from privdl.queries.sharing import Participants
from privdl.queries.spending import Spending, request_for
from privdl.queries.terms import Factor, Number
from privdl.results import BaseResult
from privdl.sites import ExactSite

_REHEARSALS = 5
_ROWS = 4_000  # That a rehearsal holds, unless events are rare. Each stands for many.
_HEADINGS = "term", "half_width", "without_noise", "ratio"
_CAVEAT = (
    "This assumes unrelated columns, equally common levels, and numbers that fill their ranges. "
    "Rare levels, related columns and long tails widen the intervals."
)


@dataclass(frozen=True, repr=False)
class Widths(BaseResult):
    """For each term, the likely half-width of its 95% interval, with the noise and without.

    Attributes
    ----------
    terms : tuple of str
    private, exact : tuple of float

    Examples
    --------
    >>> from privdl.planning import Widths
    >>> len(Widths(("age",), private=(0.03,), exact=(0.02,)).to_frame())
    1
    """

    terms: tuple[str, ...]
    private: tuple[float, ...]
    exact: tuple[float, ...]

    def records(self) -> list[dict[str, Any]]:
        """A line for each term."""
        with np.errstate(all="ignore"):
            ratios = np.divide(self.private, self.exact).tolist()
        lines = zip(self.terms, self.private, self.exact, ratios, strict=True)
        return [dict(zip(_HEADINGS, line, strict=True)) for line in lines]

    def to_dict(self) -> dict[str, Any]:
        """Null stands for an interval that has no bound."""
        lines = self.to_frame().replace([np.inf, np.nan], None).to_dict("records")
        return {"terms": lines, "note": _CAVEAT}

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, float_format="{:.2g}".format)
        return f"Forecast of each 95% interval, as estimate ± half_width:\n{table}\n{_CAVEAT}"


def interval_widths(
    sites: Sites,
    protocol: Protocol,
    *,
    rows: int,
    rate: float | None = None,
    epsilon: Epsilon | None = None,
    delta: Amount = 0,
    share: float | None = None,
    shared: bool = False,
) -> Widths:
    """Forecast a regression's intervals, with the noise that these sites would add. It is free.

    Parameters
    ----------
    sites : site, list of sites, or study
    protocol : GLM or Cox
        With a formula, or with `intervals=True`.
    rows : int
        A guess at the rows that the fit would use, over all the sites.
    rate : float, optional
        A guess at the fraction of those with the outcome or event, or at a count's mean. A linear
        model takes none: its outcome is given a standard deviation of a fifth of its range.
    epsilon, delta, share, shared
        What the fit would spend.

    Returns
    -------
    Widths

    Examples
    --------
    >>> import privdl
    >>> from privdl.protocols.regression import GLM
    >>> schema = privdl.Schema.of({"arm": {"categories": [0, 1]}, "ill": {"categories": [0, 1]}})
    >>> site = privdl.Site({"arm": [], "ill": []}, schema, privdl.Budget(1))
    >>> glm = GLM(formula="ill ~ arm")
    >>> found = privdl.planning.interval_widths(site, glm, rows=5000, rate=0.1, epsilon=1)
    >>> round(found.exact[1], 1), found.private[1] < 0.3
    (0.2, True)
    """
    if not (isinstance(protocol, GLM | Cox) and protocol.has_intervals):
        raise InputError("A forecast is of intervals. Give a formula, or ask glm for intervals.")
    if not (isinstance(rows, Real) and 1 <= rows <= 1e10):
        raise InputError(f"rows must be a number from 1 up, not {rows!r}.")
    sites = federation(sites)
    job, shared = protocol.job(sites), shared or sites.shared
    request = request_for(sites, job, Spending(epsilon, delta, share, shared))
    real = Plan(list(zip(request.sites, request.quote(), strict=True)))  # It is never asked.
    real = Participants.of(request.sites).plan(real) if shared else real
    assert job.schema is not None
    formula = protocol.parsed(sites) if protocol.formula else every_column(job.schema, True)
    rng, counted = np.random.default_rng(0), getattr(protocol, "family", None) == "poisson"
    table = _synthetic_rows(sites.schema, formula, rate, counted, rng)
    apart = '"at_site"' in formula.complete.json
    identities = [site.identity for site in sites][: None if apart else 1]
    parts = np.array_split(np.arange(table.size), len(identities))
    grant = real.members[0][1].model_copy(update={"where": None})

    def half_widths(noise: Plan | None) -> dict[str, float]:
        weight = rows / table.size if noise else 1.0
        rehearsals = [
            _Rehearsal(table.take(part), identity, weight, noise, len(parts), rng)
            for part, identity in zip(parts, identities, strict=True)
        ]
        plan = Plan([(site, grant) for site in rehearsals])
        plan.schema = job.schema or sites.schema
        scale = math.sqrt(table.size * weight / rows) / 2
        return {
            line["term"]: math.inf
            if None in (line["low"], line["high"])
            else (line["high"] - line["low"]) * scale
            for line in job.run(plan).details["coefficients"]
        }

    exact, private = half_widths(None), [half_widths(real) for _ in range(_REHEARSALS)]
    medians = (float(np.median([found[term] for found in private])) for term in exact)
    return Widths(tuple(exact), tuple(medians), tuple(exact.values()))


class _Rehearsal(ExactSite):
    """Made-up rows that each count `weight` times, with one in `parts` of the `real` variance."""

    def __init__(
        self,
        table: PrivateTable,
        identity: str,
        weight: float,
        real: Plan | None,
        parts: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(table, table.schema)
        self._identity, self._weight = identity, weight
        self._real, self._parts, self._rng = real, parts, rng

    def noise(self, grant: Grant, query: Query, share: float) -> Noise:
        sd = self._real.sd(query, share) if self._real else 0.0
        return Noise("gaussian", sd / math.sqrt(self._parts))

    def ask(self, grant: Grant, step: str, query: Query, share: float) -> Answer:
        answer = super().ask(grant, step, query, share)
        return replace(answer, values=self._rng.normal(answer.values * self._weight, answer.sd))


def _synthetic_rows(
    schema: Schema, formula: Formula, rate: float | None, counted: bool, rng: np.random.Generator
) -> PrivateTable:
    """Rows whose columns are independent, and whose outcome has the mean `rate`."""
    outcome = formula.outcome
    if isinstance(outcome, Number) and not counted:
        if rate is not None:
            raise InputError("A linear model has no rate. Leave it out.")
        return _independent(schema, formula, _ROWS, rng)
    most = 1 if isinstance(outcome, Factor) else outcome.high
    if not (isinstance(rate, Real) and 0 < rate < most):
        what = "a count's mean" if counted else "the fraction of rows with the outcome or event"
        raise InputError(f"Give rate, a guess at {what}: above 0 and below {most:g}.")
    rarer = min(rate, 1 - rate) if isinstance(outcome, Factor) else rate
    table = _independent(schema, formula, size := int(np.clip(400 / rarer, _ROWS, 20 * _ROWS)), rng)
    if isinstance(outcome, Number):
        if not isinstance(outcome.value, Column):
            raise InputError("A forecast of a Poisson model needs a column as its outcome.")
        counts = rng.poisson(min(rate, 1e15), size).clip(outcome.low, outcome.high)
        return PrivateTable(schema, {**table.columns, outcome.name: counts.astype(float)})
    value = indicator(outcome)
    drawn = np.concatenate([value.values(part) for part in blocks(schema, table.columns, size)])
    wanted, donors = np.arange(size) < rate * size, np.zeros(size, int)
    for has in (False, True):
        if not (drawn == has).any():
            raise InputError(f"{outcome.name} is too rare in its range to make up rows for.")
        donors[wanted == has] = rng.choice(np.flatnonzero(drawn == has), (wanted == has).sum())
    donors = rng.permutation(donors)
    taken = {name: table.columns[name][donors] for name in columns_of(outcome)}
    return PrivateTable(schema, {**table.columns, **taken})


def _independent(
    schema: Schema, formula: Formula, size: int, rng: np.random.Generator
) -> PrivateTable:
    columns: dict[str, Any] = {}
    for name in columns_of(formula.outcome, formula.time, formula.offset, *formula.covariates):
        if isinstance(spec := schema[name], Categorical):
            columns[name] = rng.integers(len(spec.categories), size=size, dtype=np.uint32)
        else:
            columns[name] = spec.range[0] + np.ptp(spec.range) * rng.beta(2.5, 2.5, size)
    return PrivateTable(schema, columns)
