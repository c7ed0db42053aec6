"""Testing any function from outside: run it on two neighbouring inputs and compare the outputs."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from privdl import accounting
from privdl.accounting.releases import checked
from privdl.accounting.sources import Releases, releases_of
from privdl.core.expressions import Floats
from privdl.errors import InputError
from privdl.verify.events import Merit, Pair, choose, measure
from privdl.verify.outputs import Failure, Outputs, scores
from privdl.verify.verdict import Verdict

MIN_RUNS, MAX_RUNS = 100, 10_000_000
CHOOSING = 0.2  # The part of the runs that picks the event. The others measure it.
_RATES = np.geomspace(1e-8, 1, 400)


def sample(
    mechanism: Callable[..., Any],
    first: Any,
    second: Any,
    *,
    epsilon: float | None = None,
    delta: float = 0.0,
    releases: Releases | None = None,
    runs: int = 10_000,
    confidence: float = 0.95,
    batch: bool = False,
) -> Verdict:
    """Bound the epsilon of a mechanism from below, from independent calls on two inputs.

    Parameters
    ----------
    mechanism : callable
    first, second
        Its two neighbouring inputs.
    epsilon, delta : float
        The claim.
    releases : list of Release, optional
        A claim that their trade-off curve holds, beside `epsilon` or in its place.
    runs : int
        On each input.
    confidence : float
        A true claim is reported as violated with chance at most 1 − `confidence`.
    batch : bool
        Whether one call ``mechanism(data, runs)`` returns all the outputs.

    Returns
    -------
    Verdict

    Examples
    --------
    >>> from privdl.verify import sample
    >>> sample(lambda bit: bit, 0, 1, epsilon=1, runs=500).violated  # It adds no noise.
    True
    """
    if not (isinstance(runs, int) and MIN_RUNS <= runs <= MAX_RUNS):
        raise InputError(f"runs must be a whole number from {MIN_RUNS} to {MAX_RUNS:,}.")
    if epsilon is None and releases is None:
        raise InputError("State the claim to test: an epsilon, or the releases that are made.")
    checked("epsilon", epsilon or 0, 0, 1e12)
    checked("delta", delta, 0, 1)
    risk = 1 - checked("confidence", confidence, 0.5, 1 - 1e-12)
    if releases is not None:
        releases = releases_of(releases)
        curve = ndtri(np.minimum(accounting.tradeoff(releases, _RATES), 1 - 1e-16))
        risk /= 1 if epsilon is None else 2

    pair = _run(mechanism, first, second, runs, batch)
    chosen = round(CHOOSING * runs)
    fitted = min(chosen // 2, 1000 + chosen // 10)  # Scores need fewer runs than thresholds do.
    candidates = list(scores(pair[0][:fitted], pair[1][:fitted]))

    def test(merit: Merit) -> tuple[Floats, Floats, str]:
        events = choose(candidates, (pair[0][fitted:chosen], pair[1][fitted:chosen]), merit)
        p, q = measure(events, (pair[0][chosen:], pair[1][chosen:]), risk)
        return p, q, ", or ".join(map(str, events))

    def least_epsilon(p: Floats, q: Floats) -> Floats:
        return np.log(np.maximum(p - delta, 1e-300) / q)

    def excess(p: Floats, q: Floats) -> Floats:
        return ndtri(p) - np.interp(np.log(q), np.log(_RATES), curve)

    findings = []
    p, q, event = test(least_epsilon)
    bound = max(0.0, float(least_epsilon(p, q)))
    if epsilon is not None and bound > epsilon:
        findings.append(f"Epsilon is above the claimed {epsilon:g}. The event: {event}.")
    if releases is not None:
        p, q, event = test(excess)
        if p > (allowed := accounting.tradeoff(releases, [float(q)])[0]):
            findings.append(
                f"An attacker is right {p:.2%} of the time with {q:.2%} false alarms, where the "
                f"releases allow {allowed:.2%}. The event: {event}."
            )
    mu = float(ndtri(p) - ndtri(q)) if p > q else 0.0
    evidence = (
        f"With {confidence * 100:.6g}% confidence, from {runs:,} runs on each input, epsilon is "
        f"at least {bound:.4g} at delta {delta:g}."
    )
    return Verdict(tuple(findings), evidence, bound, mu, confidence)


def _run(mechanism: Callable[..., Any], first: Any, second: Any, runs: int, batch: bool) -> Pair:
    def outputs(data: Any) -> Outputs:
        if not batch:
            return Outputs.of((Failure.catching(mechanism, data) for _ in range(runs)), runs)
        if len(drawn := mechanism(data, runs)) != runs:
            raise InputError(f"A batch of {runs:,} runs was asked, and {len(drawn):,} came.")
        return Outputs.of(drawn, runs)

    before = _contents(first), _contents(second)
    a, b = outputs(first), outputs(second)
    if before != (_contents(first), _contents(second)):
        raise InputError(
            "The function changes its input, so its runs were not on the two that you gave. Have "
            "it work on a copy."
        )
    if len(forms := {*a.forms, *b.forms}) == 1 and (form := forms.pop()).startswith("{error: "):
        raise InputError(f"Every run failed, so nothing was tested: {form[8:-1]}")
    return a.padded(b.numbers.shape[1]), b.padded(a.numbers.shape[1])


def _contents(data: Any) -> object:
    """What a table or list holds. Other inputs, such as a site, may keep a state of their own."""
    if isinstance(data, dict):
        return _contents(list(data.items()))
    if isinstance(data, list | tuple | set):
        return list(map(_contents, data))
    if isinstance(data, str | Real | None):
        return repr(data)
    return _contents(np.asarray(data).tolist()) if getattr(data, "ndim", 0) else None
