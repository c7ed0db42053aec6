import math

import pytest

from privdl import accounting
from privdl.accounting import ZCDP, Approximate, DiscreteGaussian, Gaussian, Laplace, Pure

THEOREMS = [
    accounting.basic_epsilon,
    accounting.advanced_epsilon,
    accounting.zcdp_epsilon,
    accounting.adaptive_epsilon,
]
LEDGERS = [
    [],
    [Pure(0)],
    [Laplace(1, 1)],
    [Laplace(10, 1, count=100), Approximate(0.1, 1e-8, count=5)],
    [Gaussian(1.1, 1, count=1000, sampling_rate=0.01), Pure(0.3)],
    [ZCDP(0.2), DiscreteGaussian(3, 2, count=4)],
    [Gaussian(50 + i, 1) for i in range(600)],
]


@pytest.mark.parametrize("theorem", THEOREMS)
@pytest.mark.parametrize("releases", LEDGERS)
@pytest.mark.parametrize("delta", [0, 1e-6])
def test_no_theorem_beats_the_truth(theorem, releases, delta):
    assert theorem(releases, delta) >= accounting.epsilon_bounds(releases, delta).lower


def test_textbook_figures():
    releases = [Pure(0.1, count=100)]
    assert accounting.basic_epsilon(releases, 1e-6) == 10
    advanced = 10 * math.tanh(0.05) + math.sqrt(2 * math.log(1e6))
    assert accounting.advanced_epsilon(releases, 1e-6) == pytest.approx(advanced)
    assert accounting.zcdp_epsilon(releases, 1e-6) == pytest.approx(
        accounting.epsilon([ZCDP(0.5)], 1e-6)
    )
    each = accounting.epsilon([Gaussian(5, 1)], 1e-7)
    assert accounting.basic_epsilon([Gaussian(5, 1, count=10)], 1e-6) == pytest.approx(10 * each)


def test_the_adaptive_figure_is_the_sum_or_the_renyi_filter():
    assert accounting.adaptive_epsilon([Pure(0.5, count=2)], 1e-6) == 1
    gaussians = [Gaussian(10, 1, count=30)]
    assert accounting.adaptive_epsilon(gaussians, 1e-6) == pytest.approx(
        accounting.zcdp_epsilon(gaussians, 1e-6), rel=1e-5
    )
    training = [Gaussian(1.1, 1, count=10_000, sampling_rate=0.01)]
    assert (
        1.05
        < accounting.adaptive_epsilon(training, 1e-5) / accounting.epsilon(training, 1e-5)
        < 1.15
    )
