"""AdaBoost on sampled examples (Lemma 9, Theorem 10). Not private: rows leave their sites."""

import math
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass, replace

import numpy as np

from privdl.baselines.fit import Fit, Predictor
from privdl.baselines.learners import Learner, Tree
from privdl.baselines.parts import Array, Part, require_between, require_counts, sizes, tables
from privdl.baselines.wire import gather, rounded
from privdl.errors import InputError
from privdl.queries.meter import Meter


def sampled_boosting(
    parts: Sequence[Part],
    rng: np.random.Generator,
    examples: int = 100,
    steps: int = 50,
    error: float = 0.001,
    learner: Learner = Tree.fit,
) -> Fit:
    """Boost `learner`, which sees `examples` rows a step, drawn by weight from all sites.

    A step is two rounds: examples come in, then the hypothesis goes out and its weighted errors
    come back. It stops before `steps` once the mean weight, which bounds the error on the sites'
    rows, is below `error`. More examples a step give better hypotheses and so fewer steps: see
    `examples_per_step`.

    Parameters
    ----------
    parts, rng
        As for `sample_and_send`.
    examples : int
        For each step, drawn with replacement.
    steps : int
    error : float
    learner : callable
        As for `sample_and_send`. Its result is sent, so it must be a dataclass of JSON values.

    Examples
    --------
    >>> import numpy as np
    >>> from privdl.baselines import sampled_boosting
    >>> x, y = np.array([[1.0], [-1.0]] * 50), np.array([1, 0] * 50)
    >>> sampled_boosting([(x, y)], np.random.default_rng(0)).predict(x[:2]).tolist()
    [1, 0]
    """
    require_counts(examples=examples, steps=steps)
    require_between(0, 1, error=error)
    parts, meter = tables(parts, missing=True), Meter()
    weights = [np.ones(len(y)) for _, y in parts]  # Known only to each site.
    totals = sizes(parts).astype(float)  # Known to the centre.
    goal = error * totals.sum()
    votes: list[tuple[float, Predictor]] = []
    while len(votes) < steps and totals.sum() > goal:
        meter.rounds += 2
        wanted = rng.multinomial(examples, totals / totals.sum()).tolist()
        samples = [
            _draw(part, weight, meter.carry(count), rng)
            for part, weight, count in zip(parts, weights, wanted, strict=True)
            if count
        ]
        weak = _broadcast(meter, learner(*gather(meter, samples), rng), len(parts))
        hits = [(weak(x) > 0.5) == y for x, y in parts]
        right, wrong = np.transpose(
            [
                meter.carry([rounded(weight[hit].sum()), rounded(weight[~hit].sum())])
                for weight, hit in zip(weights, hits, strict=True)
            ]
        )
        # The slack keeps the vote of a faultless hypothesis finite, yet enough to reach the goal.
        slack = max(goal**2 / totals.sum() / 4, 1e-12 * totals.sum())
        vote = math.log((right.sum() + slack) / (wrong.sum() + slack)) / 2
        vote = meter.carry(rounded(vote), len(parts))  # Goes out with the next request.
        for weight, hit in zip(weights, hits, strict=True):
            weight *= np.where(hit, math.exp(-vote), math.exp(vote))
        totals = right * math.exp(-vote) + wrong * math.exp(vote)
        votes.append((vote, weak))

    def chance(x: Array) -> Array:
        half_log_odds = sum(np.where(weak(x) > 0.5, vote, -vote) for vote, weak in votes)
        return (1 + np.tanh(half_log_odds)) / 2

    return Fit(chance, parts[0][0].shape[1], meter, examples * len(votes))


def _draw(part: Part, weight: Array, count: int, rng: np.random.Generator) -> Part:
    rows = rng.choice(len(weight), count, p=weight / weight.sum())
    return part[0][rows], part[1][rows]


def _broadcast(meter: Meter, weak: Predictor, sites: int) -> Predictor:
    if not is_dataclass(weak) or isinstance(weak, type):
        raise InputError("To be sent, a weak hypothesis must be a dataclass of JSON, as Tree is.")
    return replace(weak, **meter.carry(asdict(weak), sites))
