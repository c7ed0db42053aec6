"""Each mechanism against its formula, with the random bytes chosen so that results are exact."""

import math
from fractions import Fraction

import numpy as np
import pytest

from privdl_mechanisms import GaussianMechanism, LaplaceMechanism
from privdl_mechanisms.entropy import CERTAIN, Entropy
from privdl_mechanisms.local import (
    LocalLaplace,
    LocalRound,
    OneBit,
    Piecewise,
    RandomizedResponse,
    UnaryEncoding,
)
from privdl_mechanisms.masks import MaskingKey
from privdl_mechanisms.shares import share_of

LN_3 = math.log(3)


class Fixed:
    """Entropy whose coins all fall one way, and whose integers are the least or the greatest."""

    def __init__(self, heads=True, greatest=False):
        self.heads, self.greatest, self.chances = heads, greatest, []

    def coins(self, chance, size):
        self.chances.append(chance / CERTAIN)
        return np.full(size, self.heads)

    def below(self, limit, size):
        return np.full(size, limit - 1 if self.greatest else 0)

    def helper(self):
        return np.random.default_rng(0)


@pytest.mark.parametrize("epsilon", [1e-3, 1, 30, 99])
def test_the_coins_use_all_of_epsilon_up_to_30(epsilon):
    odds = math.exp(min(epsilon, 30))
    changed = CERTAIN - RandomizedResponse(epsilon, 5).keep
    assert changed == pytest.approx(CERTAIN * 5 / (odds + 4), rel=1e-12, abs=1)
    assert UnaryEncoding(epsilon, 5).stray == pytest.approx(CERTAIN / (odds + 1), rel=1e-12, abs=1)
    assert Piecewise(epsilon).width == math.ceil(2**26 / (1 + math.sqrt(odds)))


@pytest.mark.parametrize("frequency", [0, 0.3, 1])
def test_the_variance_of_a_label_is_that_of_its_bit_over_the_gap_squared(frequency):
    for kind, true, false in ((RandomizedResponse, 1 / 2, 1 / 6), (UnaryEncoding, 1 / 2, 1 / 4)):
        chance = frequency * true + (1 - frequency) * false
        expected = chance * (1 - chance) / (true - false) ** 2
        assert kind(LN_3, 4).variance(frequency) == pytest.approx(expected)


@pytest.mark.parametrize("epsilon", [0.3, 2, 7])
def test_the_variances_of_numbers_are_the_published_ones(epsilon):
    root, bit = math.exp(epsilon / 2), 1 / math.tanh(epsilon / 2) ** 2
    assert Piecewise(epsilon).variance == pytest.approx(4 * root / (3 * (root - 1) ** 2), rel=1e-5)
    assert OneBit(epsilon, 1).variance == pytest.approx(bit)
    assert OneBit(epsilon, 2).variance == pytest.approx(bit * math.pi / 2)
    assert LocalLaplace(epsilon).variance == pytest.approx(8 / epsilon**2, rel=1e-5)
    assert LocalLaplace(epsilon).scale == math.ceil(2**21 / epsilon)


def test_labels_are_reported_with_the_stated_coins_and_counted_without_bias():
    labels, coins = np.array([1, 1, 2]), Fixed()
    assert RandomizedResponse(LN_3, 4).total(labels, coins) == pytest.approx([-1.5, 4.5, 1.5, -1.5])
    assert UnaryEncoding(LN_3, 4).total(labels, coins) == pytest.approx([9] * 4)
    assert coins.chances == pytest.approx([1 / 3, 1 / 4, 1 / 2])
    assert RandomizedResponse(1, 4).reports(labels, Fixed(False, True)).tolist() == [3, 3, 3]


@pytest.mark.parametrize(("heads", "expected"), [(True, [2, -2]), (False, [-2, -2])])
def test_one_bit_gives_the_sign_or_a_random_one(heads, expected):
    coins = Fixed(heads)
    totals = [OneBit(LN_3, 1).total(np.array([[x]]), coins)[0] for x in (1.0, -1.0)]
    assert totals == pytest.approx(expected) and coins.chances == pytest.approx([0.5, 0.5])


def test_the_window_slides_from_one_end_of_the_grid_to_the_other():
    window, numbers, quarter = Piecewise(2 * LN_3 + 1e-9), np.array([-7, -1, 0, 1, 7.0]), 2**24
    starts = [0, 0, 1.5 * quarter, 3 * quarter, 3 * quarter]
    assert window.reports(numbers, Fixed()).tolist() == starts
    assert (window.reports(numbers, Fixed(greatest=True)) - starts == quarter - 1).all()
    for greatest, end in ((False, -2), (True, 2)):  # ±(√odds + 1) / (√odds − 1).
        total = window.total(np.zeros((1, 1)), Fixed(False, greatest))
        assert total == pytest.approx([end * (1 - 2**-26)], rel=2e-9)


def test_a_local_round_is_charged_as_a_laplace_release():
    charged = LocalRound.calibrated(Fraction(1, 4), None)
    assert (charged.sensitivity, charged.norm, charged.pure) == (1, 1, True)
    assert 0.25 - 1e-15 < charged.epsilon < charged.cost < 0.25
    assert LocalRound(0.5, None).epsilon < 2 and LocalRound(4.0, None).epsilon < 0.25


def test_integers_and_generators_take_enough_bytes():
    asked = []
    entropy = Entropy(lambda size: asked.append(size) or b"\1" * size)
    entropy.below(2**26, 3), entropy.below(2**26 + 1, 3), entropy.below_each(np.array([5, 5]))
    entropy.helper()
    assert asked == [12, 24, 16, 16]


def test_no_draw_is_rejected_where_the_limit_is_a_power_of_two():
    waiting = [b"\xff" * 4, bytes(8)]
    entropy = Entropy(lambda _: waiting.pop(0))
    assert (entropy.below(8, 1)[0], entropy.below_each(np.array([8]))[0]) == (7, 0)


def test_the_coins_of_the_laplace_sampler_have_their_chances():
    """Seeded. The tolerance is over five standard errors."""
    entropy = Entropy(np.random.default_rng(0).bytes)
    for above, below in ((0, 1), (1, 1), (1, 2), (2, 3)):
        heads = entropy._exp_coins(np.full(20_000, above), below)
        assert heads.mean() == pytest.approx(math.exp(-above / below), abs=0.02)


@pytest.mark.parametrize(("kind", "least"), [(LaplaceMechanism, 5e-324), (GaussianMechanism, 1000)])
def test_the_limits_on_a_scale_are_exact(kind, least):
    kind(least, 1), kind(2.0**56, 1)
    for scale, moved in ((math.nextafter(least, 0), 1), (2.0**56 + 16, 1), (2000, 0)):
        with pytest.raises(ValueError, match="no noise"):
            kind(scale, moved)
    with pytest.raises(ValueError, match="no noise"):
        kind.calibrated(Fraction(1, 10**400), 1)


def test_scales_are_rounded_up_and_no_further():
    assert LaplaceMechanism.calibrated(Fraction(1, 2), 3).scale == 6
    assert LaplaceMechanism.calibrated(Fraction(3), 1).scale == math.nextafter(1 / 3, 1)
    assert GaussianMechanism(1000.0, 3).cost == Fraction(9, 999_996)
    scale = GaussianMechanism.calibrated(Fraction(9, 2000**2 - 4), 3).scale
    assert scale == math.nextafter(2000, 3000)
    assert GaussianMechanism.calibrated(Fraction(1), 1).scale == 1000
    assert [(m.norm, m.pure) for m in (LaplaceMechanism, GaussianMechanism)] == [(1, 1), (2, 0)]


@pytest.mark.parametrize("noise", [LaplaceMechanism(50.0, 1), GaussianMechanism(1000.0, 1)])
def test_simulated_noise_is_centred(noise):
    """Seeded. The tolerance is over five standard errors."""
    values = noise.simulate(np.full(100_000, 10**4), np.random.default_rng(0))
    assert values.mean() == pytest.approx(10**4, abs=0.025 * noise.scale)


def test_a_share_states_its_terms():
    assert share_of(LaplaceMechanism(120.0, 3), 9).terms == [(120, 1 / 9), (20, 1)]
    ((scale, shape),) = share_of(GaussianMechanism(8000.0, 3), 4).terms
    assert (scale**2, shape) == (pytest.approx(8000**2 / 4 + 3, abs=1e-6), 1)
    assert Fraction(share_of(LaplaceMechanism(1.0, 1), 2).own.scale) ** 2 >= Fraction(1, 8)
    share_of(LaplaceMechanism(2.0**50, 1), 2)
    with pytest.raises(ValueError, match="cannot be shared"):
        share_of(LaplaceMechanism(2.0**50 + 1, 1), 2)


def test_a_polya_variable_has_its_part_of_the_geometric_mean():
    """False alarms: under 1e-6, as the tolerance is over five standard errors."""
    draws = share_of(LaplaceMechanism(1.0, 1), 2).polya(6000)
    assert draws.min() == 0 and draws.mean() == pytest.approx(0.5 / (math.e - 1), abs=0.05)


def test_a_pad_depends_on_the_key_and_the_nonce():
    one, other = MaskingKey(), MaskingKey()
    pads = [key.pad(nonce, 3).tobytes() for key in (one, other) for nonce in (b"a", b"b", b"a")]
    assert len(set(pads)) == 4 and len(pads[0]) == 24
    assert one == MaskingKey(one.private) and repr(one.private) not in repr(one)
    one.secret_with(other.public)
    assert one == MaskingKey(one.private)
