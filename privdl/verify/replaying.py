"""Testing sites from inside: one transcript, replayed on a neighbouring table.

The second run is handed the first one's noisy sums, so an analysis takes the same path in both.
Then each pair of sums before noise must lie within the sensitivity that was charged, and nothing
else may differ. `sample` tests the noise's distribution.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from privdl.core.budget import Budget
from privdl.core.ledger.entries import ENTRY, Released, Reserved
from privdl.core.local import LocalStep
from privdl.core.notions import Privacy
from privdl.errors import InputError
from privdl.queries import Schema
from privdl.sites import SimulatedSite, Site
from privdl.verify.outputs import Failure, flatten
from privdl.verify.verdict import Verdict
from privdl_mechanisms import GaussianMechanism, LaplaceMechanism

Analysis = Callable[[list[Site]], Any]
# Where noise is drawn. Each method takes the site's generator last.
_SAMPLERS = (LaplaceMechanism, "simulate"), (GaussianMechanism, "simulate"), (LocalStep, "answer")


@dataclass(frozen=True)
class _NoisySum:
    mechanism: Any
    exact: list[int]  # Empty for local reports, which any input may move any distance.
    noisy: NDArray[Any]
    head: str  # Of the site's ledger, at the moment of the draw.

    def is_like(self, other: "_NoisySum") -> bool:
        return self.mechanism == other.mechanism and self.noisy.shape == other.noisy.shape


def replay(
    analysis: Analysis,
    first: Any,
    second: Any,
    schema: Schema,
    budget: Budget,
    *,
    privacy: Privacy = "example",
    others: Sequence[Any] = (),
    seed: int | None = None,
) -> Verdict:
    """Run an analysis on two neighbouring tables, giving the second run the first's noisy sums.

    Parameters
    ----------
    analysis : callable
        It takes the list of sites, depends on nothing but their answers, and returns plain data.
    first, second : DataFrame
        The first site's rows in each run. They must be neighbours under `privacy`.
    schema, budget, privacy
        As for `Site`.
    others : list of DataFrame
        The tables of more sites, the same in both runs.
    seed : int, optional
        For the simulated noise.

    Returns
    -------
    Verdict

    Examples
    --------
    >>> from privdl import Budget, Schema
    >>> from privdl.verify import replay
    >>> import pandas as pd, privdl
    >>> rows, schema = pd.DataFrame({"age": [30, 90]}), Schema.of({"age": {"range": [0, 100]}})
    >>> def total(sites):
    ...     return privdl.sum(sites, "age", epsilon=1).value
    >>> replay(total, rows, rows[:1], schema, Budget(1)).violated
    False
    """

    def run(table: Any, script: list[_NoisySum]) -> tuple[list[_NoisySum], Any, list[str]]:
        seeds = np.random.SeedSequence(seed).spawn(1 + len(others))
        sites: list[Site] = [
            SimulatedSite(rows, schema, budget, seed=own, privacy=privacy)
            for rows, own in zip((table, *others), seeds, strict=True)
        ]
        draws, result = _record(analysis, sites, script)
        return draws, result, list(_uncharged(sites, draws))

    seed = int(np.random.default_rng(seed).integers(2**63))
    draws, result, findings = run(first, [])
    again, other, more = run(second, draws)
    if isinstance(result, Failure) and result == other:
        raise InputError(f"The analysis failed, so it was not tested: {result.error}")
    findings, reach = findings + more, 0.0
    for number, (a, b) in enumerate(zip(draws, again, strict=False), 1):
        if not a.is_like(b):
            findings.append(f"The noise or the shape of release {number} depends on the rows.")
            break
        norm = a.mechanism.norm
        distance = sum(abs(x - y) ** norm for x, y in zip(a.exact, b.exact, strict=True))
        ratio = Fraction(distance, a.mechanism.sensitivity**norm)
        reach = max(reach, moved := math.pow(ratio, 1 / norm))
        if ratio > 1:
            findings.append(f"Release {number} moved by {moved:.9g} times its sensitivity.")
    if len(draws) != len(again):
        findings.append(f"One table gave {len(draws)} releases, and the other {len(again)}.")
    if flatten(result) != flatten(other):
        findings.append(f"The same noisy sums gave {result!r:.80}, then {other!r:.80}.")
    evidence = f"{len(draws)} release(s) were replayed."
    if any(draw.exact for draw in draws):
        evidence += f" Sums moved by up to {reach:.1%} of their sensitivity."
    return Verdict(tuple(dict.fromkeys(findings))[:5], evidence, reach=reach)


def _record(
    analysis: Analysis, sites: list[Site], script: list[_NoisySum]
) -> tuple[list[_NoisySum], Any]:
    """Run `analysis`, with `script`'s outputs for as long as the releases match it."""
    draws: list[_NoisySum] = []
    ledgers = {id(site._rng): site.ledger for site in sites}

    def watching(sampler: Callable[..., Any]) -> Callable[..., Any]:
        def draw(owner: Any, *arguments: Any) -> Any:
            noisy = sampler(owner, *arguments)
            if (ledger := ledgers.get(id(arguments[-1]))) is None:  # Another thread's site.
                return noisy
            local = isinstance(owner, LocalStep)
            mechanism, exact = (owner.mechanism, []) if local else (owner, arguments[0].tolist())
            draws.append(new := _NoisySum(mechanism, exact, noisy.copy(), ledger.head()))
            if len(draws) <= len(script) and new.is_like(earlier := script[len(draws) - 1]):
                return earlier.noisy.copy()
            return noisy

        return draw

    with ExitStack() as patches:
        for kind, name in _SAMPLERS:
            patches.enter_context(patch.object(kind, name, watching(getattr(kind, name))))
        return draws, Failure.catching(analysis, sites)


def _uncharged(sites: list[Site], draws: list[_NoisySum]) -> Iterator[str]:
    """Each draw must follow an entry of its own, and each plan's draws must fit in its charge."""
    steps: dict[str, tuple[int, str]] = {}
    charges, used = {}, {}
    for position, site in enumerate(sites):
        for body, head in site.ledger.records():
            if isinstance(entry := ENTRY.validate_json(body), Reserved):
                charges[position, entry.plan], used[position, entry.plan] = entry.charge, Fraction()
            elif isinstance(entry, Released):
                steps[head] = position, entry.plan
    for number, draw in enumerate(draws, 1):
        if (plan := steps.pop(draw.head, None)) is None:
            yield f"Release {number} was drawn with no charge of its own in the ledger."
            return
        part, everyone = draw.mechanism.cost / charges[plan].total, charges[plan].entities
        used[plan] += Fraction(draw.mechanism.entities, everyone) if everyone else part
        if max(used[plan], part) > 1:
            yield f"By release {number}, the noise had cost more than its plan was charged."
            return
