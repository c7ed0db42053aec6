"""Shared noise as an analyst sees it: a total from honest sites, and one site's lone share."""

import base64
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from privdl.accounting import Gaussian
from privdl.core.budget import Charge
from privdl.core.expressions import Floats
from privdl.queries.sharing import fallback_epsilon, unmasked
from privdl.verify.sampling import sample
from privdl.verify.verdict import Verdict
from privdl_mechanisms import GaussianMechanism, LaplaceMechanism
from privdl_mechanisms.discrete import Integers
from privdl_mechanisms.masks import MaskingKey
from privdl_mechanisms.shares import NoiseShare, share_of

SENSITIVITY = 10_000


def sharing_checks(rng: np.random.Generator | None) -> Iterator[tuple[str, Callable[..., Verdict]]]:
    """Each check's name, and a function of its `runs` and `confidence`."""

    def lone(share: NoiseShare, value: int, runs: int) -> Integers:
        values = np.full(runs, value)
        return share.add_noise(values) if rng is None else share.simulate(values, rng)

    def total(share: NoiseShare, value: int, runs: int) -> Floats:
        """The worst case: the colluders have taken their own noise off."""
        keys, replies = [MaskingKey() for _ in range(share.parts)], []
        for i, key in enumerate(keys):
            peers = {j: other.public for j, other in enumerate(keys) if j != i}
            reply = key.mask(b"verify", i, peers, runs + 1)
            reply[:-1] += lone(share, 0 if i else value, runs).view(np.uint64)
            replies.append(base64.b64encode(reply.astype("<u8").tobytes()).decode())
        return unmasked(replies, runs)

    check = partial(partial, sample, first=0, second=SENSITIVITY, batch=True)
    laplace = partial(LaplaceMechanism.calibrated, sensitivity=SENSITIVITY)
    gaussian = partial(GaussianMechanism.calibrated, sensitivity=SENSITIVITY)
    yield "shared-total", check(partial(total, share_of(laplace(Fraction(1)), 2)), epsilon=1)
    share = share_of(gaussian(Fraction(1)), 2)
    yield "shared-total-gaussian", check(partial(total, share), releases=[Gaussian(1, 1)])
    charge = Charge("laplace", Fraction(1, 14))
    share = share_of(laplace(charge.epsilon), 49)
    yield "lone-share", check(partial(lone, share), epsilon=fallback_epsilon(charge, 49))
    share = share_of(gaussian(Fraction(1, 49)), 49)
    yield "lone-share-gaussian", check(partial(lone, share), releases=[Gaussian(1, 1)])
