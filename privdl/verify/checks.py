"""The product's own claims: every mechanism, every oracle and every installed protocol."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from privdl.accounting import Gaussian
from privdl.core.budget import Budget
from privdl.core.gaussian import largest_mu
from privdl.errors import InputError
from privdl.protocols import Protocol
from privdl.protocols.registry import protocol_named, protocols
from privdl.queries import Categories, Column, Counts, Schema, Sum, Table, Value
from privdl.queries.plan import PlanRequest
from privdl.sites import Local, SimulatedSite, Site
from privdl.verify import observing, timing
from privdl.verify.analyses import ANALYSES, published
from privdl.verify.neighbours import SCHEMAS, Neighbours, neighbours, table
from privdl.verify.replaying import replay
from privdl.verify.sampling import MIN_RUNS, sample
from privdl.verify.sharing import sharing_checks
from privdl.verify.verdict import Verdict
from privdl_mechanisms import GaussianMechanism, LaplaceMechanism, Mechanism, local
from privdl_mechanisms.entropy import Entropy

EPSILON = 1
# Fits are replayed at a larger epsilon, at which learners go on to their later rounds.
FIT_EPSILON, FIT_ROWS = 8, 600
# A call of an oracle, and a fit, cost about this many draws of a mechanism.
ORACLE_COST, FIT_COST = 100, 1000


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[..., Verdict]
    cost: int = 0  # Of one sampled run. A replay has none, and takes no arguments.


def suite(
    only: str = "",
    *,
    runs: int = 100_000,
    confidence: float = 0.95,
    seed: int | None = None,
    fits: bool = False,
) -> Iterator[tuple[str, Verdict]]:
    """Test privdl's own claims.

    Parameters
    ----------
    only : str
        A pattern that a check's name must hold.
    runs : int
        On each input. Oracles and fits get fewer.
    confidence : float
        The chance that true claims all pass.
    seed : int, optional
        With one, seeded samplers stand in for the secure ones, and nothing is timed.
    fits : bool
        Whether to sample whole fits too, which is slow.

    Yields
    ------
    name : str
    verdict : Verdict

    Examples
    --------
    >>> from privdl.verify import suite
    >>> name, verdict = next(suite("mechanism", runs=2000, seed=0))
    >>> verdict.violated
    False
    """
    if not (runs >= MIN_RUNS and 0.5 <= confidence < 1 and (seed or 0) >= 0):
        raise InputError(f"Give {MIN_RUNS} runs or more, a confidence such as 0.95, a seed >= 0.")
    rng = None if seed is None else np.random.default_rng(seed)
    every = (*_mechanisms(rng), *_oracles(rng), *_protocols(rng))
    if seed is None:
        every += tuple(Check(f"timing/{name}", run) for name, run in timing.comparisons())
    checks = [c for c in every if fnmatch(c.name, f"*{only}*") and (fits or c.cost < FIT_COST)]
    if not checks:
        raise InputError(
            f"No check's name holds {only!r}. Try mechanism, oracle, protocol or, with no seed, "
            "timing."
        )
    each = 1 - (1 - confidence) / max(sum(check.cost > 0 for check in checks), 1)
    for check in checks:
        test = {"runs": max(runs // check.cost, MIN_RUNS), "confidence": each} if check.cost else {}
        # Learners rightly warn that so few rows buy only noise.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            verdict = check.run(**test)
        yield check.name, verdict


def _mechanisms(rng: np.random.Generator | None) -> Iterator[Check]:
    entropy = Entropy() if rng is None else Entropy(rng.bytes)

    def central(mechanism: Mechanism, value: int, runs: int) -> Any:
        values = np.full(runs, value)
        return mechanism.add_noise(values) if rng is None else mechanism.simulate(values, rng)

    def reports(randomiser: Any, value: Any, runs: int) -> Any:
        return randomiser.reports(np.array([value] * runs), entropy)

    def check(name: str, draw: Any, first: Any, second: Any, **claim: Any) -> Check:
        claim = claim or {"epsilon": EPSILON}
        return Check(
            f"mechanism/{name}", partial(sample, draw, first, second, batch=True, **claim), 1
        )

    for name, size in (("laplace", 1), ("laplace-fine", 2**20)):
        laplace = LaplaceMechanism.calibrated(Fraction(EPSILON), size)
        yield check(name, partial(central, laplace), 0, size)
    gaussian = GaussianMechanism.calibrated(Fraction(1), 1000)
    yield check("gaussian", partial(central, gaussian), 0, 1000, releases=[Gaussian(1, 1)])
    yield from (Check(f"mechanism/{name}", run, 5) for name, run in sharing_checks(rng))
    randomisers = {
        "randomized-response": (local.RandomizedResponse(EPSILON, 4), 0, 3),
        "unary-encoding": (local.UnaryEncoding(EPSILON, 12), 0, 11),
        "piecewise": (local.Piecewise(EPSILON), -1e9, 1.0),
        "local-laplace": (local.LocalLaplace(EPSILON), [-1.0, 0.0], [1e9, 0.0]),
    }
    for name, (randomiser, first, second) in randomisers.items():
        yield check(name, partial(reports, randomiser), first, second)
    bit = partial(local.OneBit(EPSILON, 3).total, entropy=entropy)
    ends = np.eye(3)[:1], -np.eye(3)[:1]
    yield Check("mechanism/one-bit", partial(sample, bit, *ends, epsilon=EPSILON), 5)


def _oracles(rng: np.random.Generator | None) -> Iterator[Check]:
    schema = SCHEMAS["ill"]
    for pair in neighbours(2, np.random.default_rng(0)):
        # One query shows a central oracle's noise. A local one has an encoding for each kind.
        for name in _QUERIES if pair.name.startswith("local") else ["sum"]:
            ask = partial(_ask, _QUERIES[name], pair.delta)
            yield Check(
                f"oracle/{pair.name}/{name}", partial(_sampled, ask, pair, schema, rng), ORACLE_COST
            )
        yield Check(f"oracle/{pair.name}/fresh-noise", partial(observing.fresh_noise, pair))
        if isinstance(pair.privacy, Local):
            once = partial(observing.single_reports, pair.privacy)
            yield Check(f"oracle/{pair.name}/single-reports", once)
    for pair in neighbours(FIT_ROWS, np.random.default_rng(rng)):
        analysis = partial(_queries, pair.delta)
        yield Check(f"oracle/{pair.name}/replay", partial(_replayed, analysis, pair, schema, rng))
        for name in ANALYSES:
            analysis = partial(published, name, FIT_EPSILON, pair.delta)
            replayed = partial(_replayed, analysis, pair, schema, rng)
            yield Check(f"statistic/{name}/{pair.name}", replayed)


_FORMULAS = {
    "formula": ("glm", "ill ~ age * ward + cut(change, [0])"),
    "offset": ("glm", "log1p(days) ~ ward + offset(change / 50)"),
    "survival": ("cox", "Surv(days, ill) ~ age + ward"),
}


def _protocols(rng: np.random.Generator | None) -> Iterator[Check]:
    pairs = list(neighbours(FIT_ROWS, np.random.default_rng(rng)))
    few = next(neighbours(2, np.random.default_rng(0)))
    learners = {name: kind() for name, kind in protocols().items() if name != "cox"}
    cases = [(name, *case, one) for name, one in learners.items() for case in _learnable(one)]
    both = Schema.of(SCHEMAS["ill"].columns | SCHEMAS["days"].columns)
    for case, (name, formula) in _FORMULAS.items():
        cases.append((name, case, both, protocol_named(name, {"formula": formula})))
    for name, target, schema, protocol in cases:
        for pair in pairs:
            fit = partial(_fit, protocol, pair.delta)
            replayed = partial(_replayed, fit, pair, schema, rng)
            yield Check(f"protocol/{name}/{target}/{pair.name}", replayed)
        sampled = partial(_sampled, partial(_predict, protocol, few.second), few, schema, rng)
        yield Check(f"protocol/{name}/{target}/sampled", sampled, FIT_COST)


def _learnable(protocol: Protocol) -> list[tuple[str, Schema]]:
    found = []
    for target, schema in SCHEMAS.items():
        with suppress(InputError):
            protocol.check(schema)
            found.append((target, schema))
    if not found:
        raise InputError(f"{protocol.name} takes none of the test schemas, so cannot be checked.")
    return found


_QUERIES: dict[str, Counts | Sum] = {
    "counts": Counts((Categories("ward"), Categories("ill"))),
    "sum": Sum((Column("age"),)),
    "clipped": Sum(
        (Column("change"),),
        (Value(Column("age")), Table(Categories("ill"), ((1, math.pi), (-1, 0.3), (0, 0)))),
        bound=7.3,
    ),
}


def _ask(query: Counts | Sum, delta: float, site: Site) -> Any:
    # Many steps, so that a delta buys Gaussian noise.
    with PlanRequest.of(site, EPSILON, delta, steps=100).reserve() as plan:
        return plan.ask(query, 1).values


def _queries(delta: float, sites: list[Site]) -> Any:
    with PlanRequest.of(sites, FIT_EPSILON, delta, steps=100).reserve() as plan:
        return [plan.ask(query, 1 / len(_QUERIES)).values for query in _QUERIES.values()]


def _fit(protocol: Protocol, delta: float, sites: list[Site]) -> Any:
    # A formula's outcome need not be a column, and then no rows can be held out for it.
    holdout = 0.0 if getattr(protocol, "formula", None) else 0.1
    model = protocol.fit(sites, FIT_EPSILON, delta, holdout=holdout)
    return model.hypothesis, model.rounds, model.bits


def _predict(protocol: Protocol, rows: Any, site: Site) -> Any:
    model = protocol.fit(site, EPSILON)
    return model.predict_proba(rows)[:, -1] if model.classes else model.predict(rows)


def _sampled(
    call: Callable[[Site], Any], pair: Neighbours, schema: Schema, rng: Any, **test: Any
) -> Verdict:
    """Sample `call` on a new site each time, whose whole budget is the claim."""
    new: Any = Site if rng is None else partial(SimulatedSite, seed=rng)
    new = partial(new, schema=schema, budget=Budget(EPSILON, pair.delta), privacy=pair.privacy)
    tables = (new(rows)._current()[1] for rows in (pair.first, pair.second))
    if pair.name.endswith("gaussian"):  # Sampling cannot reach the tail that delta bounds.
        test["releases"] = [Gaussian(1 / largest_mu(EPSILON, pair.delta), 1)]
    return sample(lambda rows: call(new(rows)), *tables, epsilon=EPSILON, delta=pair.delta, **test)


def _replayed(analysis: Any, pair: Neighbours, schema: Schema, rng: Any) -> Verdict:
    rng = np.random.default_rng(rng)
    terms = pair.first, pair.second, schema, Budget(FIT_EPSILON, pair.delta)
    others, seed = [table(FIT_ROWS, rng)], int(rng.integers(2**32))
    return replay(analysis, *terms, privacy=pair.privacy, others=others, seed=seed)
