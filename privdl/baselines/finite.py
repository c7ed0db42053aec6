"""Protocols for a finite class that every site knows. Not private: exact facts or rows are sent."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from privdl.baselines.fit import Fit, Predictor
from privdl.baselines.parts import Array, Part, require_between, sizes, tables
from privdl.baselines.wire import send_bits, send_examples
from privdl.errors import InputError
from privdl.queries.meter import Meter

# Of robust halving:
_BEST_FAILS = 1 / 16  # The chance that the best hypothesis errs on a set, at most.
_HALT = 1 / 3  # Stop when the majority errs on no more of the sets than this.
_REMOVE = 1 / 9  # Drop a hypothesis that errs on more of the sets than this.
_SETS = 36  # Times log log of the size of the class.


def version_space(parts: Sequence[Part], hypotheses: Sequence[Predictor]) -> Fit:
    """Appendix B.2: each site says which hypotheses fit its rows. Those that fit all sites vote.

    Parameters
    ----------
    parts : list of (X, y)
        One pair for each site.
    hypotheses : list of callable
        Functions from a matrix to 0/1 labels, known to every site. Each is evaluated.

    Examples
    --------
    >>> import numpy as np
    >>> from privdl.baselines import version_space
    >>> cuts = [lambda x, cut=cut: x[:, 0] > cut for cut in range(5)]
    >>> x, y = np.array([[2.0], [3.0]]), np.array([0, 1])
    >>> version_space([(x[:1], y[:1]), (x[1:], y[1:])], cuts).predict(x).tolist()
    [0, 1]
    """
    parts, meter = tables(parts), Meter(rounds=1)
    _check(hypotheses, parts)
    spaces = [
        send_bits(meter, np.array([not len(y) or (h(x) == y).all() for h in hypotheses]))
        for x, y in parts
    ]
    if not (voters := list(compress(hypotheses, np.all(spaces, axis=0)))):
        raise InputError("No hypothesis fits every row. For noisy labels, use robust_halving.")
    return Fit(partial(_vote, voters), parts[0][0].shape[1], meter)


def robust_halving(
    parts: Sequence[Part], hypotheses: Sequence[Predictor], rng: np.random.Generator, error: float
) -> Fit:
    """Theorem 11: error O(opt) + `error`, where opt is that of the best hypothesis.

    opt is unknown, so the guess at it starts from `error` and doubles whenever no hypothesis is
    left. A guess that is too low does no harm: halting itself shows that the majority is good.

    Parameters
    ----------
    parts, hypotheses
        As for `version_space`. Some hypothesis must have an error well below 1/9.
    rng : numpy.random.Generator
    error : float
        It may stop at about 7 times (opt + `error`).

    Examples
    --------
    >>> import numpy as np
    >>> from privdl.baselines import robust_halving
    >>> cuts = [lambda x, cut=cut: x[:, 0] > cut for cut in range(5)]
    >>> x, y = np.array([[1.0], [4.0]] * 50), np.array([0, 1] * 50)
    >>> robust_halving([(x, y)], cuts, np.random.default_rng(0), 0.05).predict(x[:2]).tolist()
    [0, 1]
    """
    require_between(0, 1, error=error)
    parts, meter = tables(parts), Meter()
    _check(hypotheses, parts)
    sets = math.ceil(_SETS * math.log2(2 + math.log2(len(hypotheses))))
    size = math.ceil(min(_BEST_FAILS / error, sizes(parts).sum()))
    examples = 0
    while size:
        voters = list(hypotheses)
        while voters:
            meter.rounds += 1
            x, y, sent = _mistakes(parts, voters, sets, size, rng, meter)
            examples += sent
            if len(y) <= _HALT * sets:
                return Fit(partial(_vote, voters), x.shape[1], meter, examples)
            x, y = send_examples(meter, x, y, copies=len(parts))  # With the next request.
            voters = [h for h in voters if (h(x) != y).sum() <= _REMOVE * sets]
        size //= 2
    raise InputError("No hypothesis has an error well below 1/9. Use sample_and_send.")


def _mistakes(
    parts: Sequence[Part],
    voters: Sequence[Predictor],
    sets: int,
    size: int,
    rng: np.random.Generator,
    meter: Meter,
) -> tuple[Array, Array, int]:
    """One mistake of the majority from each fresh set that has any, and how many were sent."""
    shares = rng.multinomial(size, sizes(parts) / sizes(parts).sum(), sets).T
    replies = []
    for (x, y), share in zip(parts, shares, strict=True):
        if not share.any():
            continue
        set_of = np.repeat(np.arange(sets), meter.carry(share.tolist()))
        drawn = rng.integers(len(y), size=len(set_of))
        distinct, position = np.unique(drawn, return_inverse=True)
        wrong = ((_vote(voters, x[distinct]) > 0.5) != y[distinct])[position]
        failed, first = np.unique(set_of[wrong], return_index=True)
        rows = drawn[wrong][first]
        replies.append((meter.carry(failed.tolist()), *send_examples(meter, x[rows], y[rows])))
    failed, x, y = map(np.concatenate, zip(*replies, strict=True))
    _, first = np.unique(failed, return_index=True)
    return x[first], y[first], len(y)


def _vote(voters: Sequence[Predictor], x: Array) -> Array:
    return sum((h(x) for h in voters), np.zeros(len(x))) / len(voters)


def _check(hypotheses: Sequence[Predictor], parts: Sequence[Part]) -> None:
    x = next(x for x, y in parts if len(y))[:2]

    def labels(h: Predictor) -> bool:
        return callable(h) and np.shape(h(x)) == (len(x),) and bool(np.isin(h(x), (0, 1)).all())

    if not (isinstance(hypotheses, Sequence) and hypotheses and all(map(labels, hypotheses))):
        raise InputError("hypotheses must be a list of functions that give each row a 0/1 label.")
