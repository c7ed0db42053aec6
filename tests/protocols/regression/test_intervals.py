import numpy as np
import pytest
from scipy.stats import binom

from privdl import Budget, ExactSite, SimulatedSite
from privdl.protocols.regression import GLM

TRUTH, FITS = np.array([-0.3, 0.5]), 40


@pytest.mark.parametrize(("family", "delta"), [("linear", 0), ("poisson", 0), ("logistic", 1e-6)])
def test_intervals_cover_the_truth_where_sampling_error_alone_does_not(
    family, delta, simulate, column
):
    """True 95% intervals fail once in 1,000. Linear errors are skewed, counts overdispersed."""
    covered, control = np.zeros(2), np.zeros(2)
    for seed in range(FITS):
        rows, schema = simulate(family, 3000, TRUTH[1:], TRUTH[0], seed=seed)
        rng, eta = np.random.default_rng(1000 + seed), TRUTH[0] + TRUTH[1] * rows.x0
        if family == "linear":
            rows["y"] = eta + rng.exponential(size=len(rows)) - 1
        elif family == "poisson":
            rows["y"] = rng.poisson(rng.exponential(np.exp(eta)))
        glm, epsilon = GLM(family=family, intervals=True), 0.4 if delta else 1
        if not seed:
            sampling = column(glm.fit(ExactSite(rows, schema), 1), "se")
        site = SimulatedSite(rows, schema, Budget(epsilon, delta), seed=seed)
        model = glm.fit(site, epsilon, delta)
        low, high = column(model, "low"), column(model, "high")
        assert ((column(model, "p") < 0.05) <= (low * high > 0)).all() and (high - low < 2).all()
        covered += (low <= TRUTH) & (high >= TRUTH)
        control += np.abs(column(model) - TRUTH) < 1.96 * sampling
    assert binom.cdf(covered, FITS, 0.95).min() > 0.0005 > binom.cdf(control, FITS, 0.95).min()


def test_too_much_noise_gives_a_fit_without_intervals(simulate):
    rows, schema = simulate("logistic", 300, np.full(8, 0.3))
    site = SimulatedSite(rows, schema, Budget(1), seed=0)
    model = GLM(intervals=True).fit(site, 0.5)
    assert "No intervals" in str(model) and site.ledger.spent() == (0.5, 0)
    assert all(line.keys() == {"term", "coef"} for line in model.hypothesis.details["coefficients"])
