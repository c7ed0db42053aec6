import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privdl_mechanisms import GaussianMechanism, LaplaceMechanism

costs = st.fractions(Fraction(1, 10**6), 1000)
sensitivities = st.integers(1, 2**25)


@given(costs, sensitivities)
def test_laplace_costs_at_most_what_was_asked_and_what_opendp_says(epsilon, sensitivity):
    noise = LaplaceMechanism.calibrated(epsilon, sensitivity)
    assert epsilon * (1 - Fraction(1, 10**15)) <= noise.cost <= epsilon
    assert noise.measurement().map(sensitivity) == pytest.approx(float(noise.cost), rel=1e-12)


@given(costs, sensitivities)
def test_gaussian_costs_at_most_what_was_asked_and_more_than_opendp_says(mu_squared, sensitivity):
    noise = GaussianMechanism.calibrated(mu_squared, sensitivity)
    assert noise.cost <= mu_squared
    rho = noise.measurement().map(float(sensitivity))
    assert 2 * rho * (1 - 1e-14) <= noise.cost <= 2 * rho * (1 + 5e-6)


@pytest.mark.parametrize("scale", [0, -1, math.nan, math.inf])
def test_no_mechanism_is_without_noise(scale):
    with pytest.raises(ValueError, match="no noise"):
        LaplaceMechanism(scale, 1)


@pytest.mark.parametrize("real", [True, False])
@pytest.mark.parametrize(
    ("noise", "law"),
    [(LaplaceMechanism(3.0, 1), "laplace"), (GaussianMechanism(2000.0, 1), "normal")],
)
def test_noise_follows_its_law_and_not_a_narrower_one(noise, law, real):
    """False alarms: 1e-7 a case."""
    start = np.full(20_000, 7)
    draws = noise.add_noise(start) if real else noise.simulate(start, np.random.default_rng(0))

    def fit(scale):
        expected = stats.dlaplace(1 / scale) if law == "laplace" else stats.norm(0, scale)
        edges = np.floor(np.linspace(-2, 2, 9) * noise.scale) + 0.5
        seen = np.bincount(np.searchsorted(edges, draws - 7))
        return stats.chisquare(seen, np.diff([0, *expected.cdf(edges), 1]) * len(draws)).pvalue

    assert fit(noise.scale) > 1e-7 > fit(0.85 * noise.scale)
