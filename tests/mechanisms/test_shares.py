import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privdl_mechanisms import GaussianMechanism, LaplaceMechanism
from privdl_mechanisms.entropy import Entropy
from privdl_mechanisms.masks import MaskingKey
from privdl_mechanisms.shares import share_of, thinned


class Scripted:
    """Entropy that follows a script of choices, and stops where the script runs out."""

    def __init__(self, script):
        self.script, self.chance = list(script), Fraction(1)

    def below(self, limit, size):
        if not self.script:
            raise LookupError(limit)
        self.chance /= limit
        return np.array([self.script.pop(0)])

    def below_each(self, limits):
        return self.below(int(limits[0]), 1)


def all_paths(sampler, total, parts):
    chances, scripts = Counter(), [()]
    while scripts:
        entropy = Scripted(script := scripts.pop())
        try:
            kept = sampler(np.array([total]), parts, entropy)
        except LookupError as stop:
            scripts += [(*script, choice) for choice in range(stop.args[0])]
        else:
            chances[int(kept[0])] += entropy.chance
    return chances


def beta_binomial(total, parts):
    def rising(x, n):
        return math.prod((x + i for i in range(n)), start=Fraction(1))

    a = Fraction(1, parts)
    return {
        k: math.comb(total, k) * rising(a, k) * rising(1 - a, total - k) / math.factorial(total)
        for k in range(total + 1)
    }


@pytest.mark.parametrize(("total", "parts"), [(0, 2), (1, 7), (3, 5), (4, 3), (6, 2)])
def test_the_urn_is_exactly_beta_binomial(total, parts):
    assert all_paths(thinned, total, parts) == beta_binomial(total, parts)


def test_thinning_one_at_a_time_is_not():
    def binomial(totals, parts, entropy):
        return [sum(entropy.below(parts, 1)[0] == 0 for _ in range(totals[0]))]

    assert all_paths(binomial, 4, 3) != beta_binomial(4, 3)


def test_uniform_integers_reject_the_draws_that_would_bias_them():
    limit = 3 * 2**61  # 2^64 mod limit is 2^62.
    words = iter([2**62 - 1, 2**62])
    entropy = Entropy(lambda size: next(words).to_bytes(8, "little"))
    assert entropy.below_each(np.array([limit])).tolist() == [2**62]


def fit(draws, full):
    edges = np.unique(np.floor(np.linspace(-2, 2, 9) * full.scale))
    if full.kind == "gaussian":
        below = stats.norm(0, full.scale).cdf(edges + 0.5)
    else:
        tail = np.exp(-np.where(edges < 0, -edges, edges + 1) / full.scale)
        tail /= 1 + math.exp(-1 / full.scale)
        below = np.where(edges < 0, tail, 1 - tail)
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    return stats.chisquare(seen, np.diff([0, *below, 1]) * len(draws)).pvalue


@pytest.mark.parametrize(
    "full",
    [*(LaplaceMechanism(b, 1) for b in (0.7, 40.0, 2.0**50)), GaussianMechanism(2.0**50, 1)],
)
def test_all_the_parts_make_the_full_noise_and_one_fewer_does_not(full):
    """False alarms: 1e-7 a case."""
    share, size = share_of(full, 3), 6000
    if full.kind == "laplace":
        up, down = share.polya(6 * size).reshape(2, 3, size)
        shares = up - down
    else:
        shares = share.add_noise(np.zeros(3 * size, np.int64)).reshape(3, size)
    assert fit(shares.sum(axis=0), full) > 1e-7 > fit(shares[1:].sum(axis=0), full)


@pytest.mark.parametrize("scale", [0.7, 2.0**50])
def test_the_seeded_share_has_the_real_one_s_distribution(scale):
    """False alarms: under 1e-7 a case."""
    share, zeros = share_of(LaplaceMechanism(scale, 1), 2), np.zeros(8000, np.int64)
    real, rng = abs(share.add_noise(zeros)), np.random.default_rng(0)
    same, smaller = (abs(s.simulate(zeros, rng)) for s in (share, share_of(share.full, 4)))
    alike, unlike = (stats.ks_2samp(real, each, method="asymp").pvalue for each in (same, smaller))
    assert alike > 1e-7 > unlike


@given(st.integers(2, 256), st.floats(1000, 2**50), st.integers(1, 2**25))
def test_a_site_s_own_noise_costs_at_most_the_stated_multiple(parts, scale, sensitivity):
    laplace, gaussian = LaplaceMechanism(scale, sensitivity), GaussianMechanism(scale, sensitivity)
    assert (share_of(laplace, parts).own.cost / laplace.cost) ** 2 <= 4 * parts
    own = share_of(gaussian, parts).own
    assert own.cost <= parts * gaussian.cost
    assert parts * Fraction(own.scale) ** 2 >= Fraction(scale) ** 2


@pytest.mark.parametrize(("scale", "parts"), [(1.0, 1), (2.0**51, 2)])
def test_one_part_or_a_scale_that_could_wrap_is_refused(scale, parts):
    with pytest.raises(ValueError, match="cannot be shared"):
        share_of(LaplaceMechanism(scale, 1), parts)


def test_a_hundred_masks_cancel_exactly_and_ninety_nine_do_not():
    keys = [MaskingKey(bytes([i]) * 32) for i in range(1, 101)]
    public = dict(enumerate(key.public for key in keys))
    values = np.array([2**52, -(2**52), 1 - 2**52, 0])
    replies = [
        values.view(np.uint64) + key.mask(b"c", i, {j: public[j] for j in public if j != i}, 4)
        for i, key in enumerate(keys)
    ]
    assert sum(replies).view(np.int64).tolist() == (100 * values).tolist()
    assert (sum(replies[1:]).view(np.int64) != 99 * values).all()


def test_masks_match_a_fixed_vector():
    """The keys and their secret are those of RFC 7748, section 6.1."""
    alice, bob = (
        MaskingKey(bytes.fromhex(private))
        for private in (
            "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
            "5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb",
        )
    )
    assert alice.secret_with(bob.public).hex().startswith("4a5d9d5ba4ce2de1728e3bf480350f25")
    # From `openssl kdf ... HKDF` and `openssl enc -aes-256-ctr`.
    stream = "fe2c0678c40241bd2029cb5488c5e398b39ae768f3eb4dba"
    assert alice.mask(b"context", 1, {4: bob.public}, 3).tobytes().hex() == stream
    assert (-bob.mask(b"context", 4, {1: alice.public}, 3)).tobytes().hex() == stream
    assert alice.mask(b"context", 1, {5: bob.public}, 3).tobytes().hex() != stream
