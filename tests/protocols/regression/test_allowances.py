import numpy as np
import pandas as pd
import pytest

from privdl import Budget, Schema, SimulatedSite
from privdl.protocols.regression import GLM, Average, ReBoot
from privdl.protocols.regression.marginals import Histogram


@pytest.mark.parametrize(
    ("cell", "mass", "kept"), [(6, 0.04, True), (30, 0.04, False), (30, 0.06, True)]
)
def test_a_cell_far_from_the_rows_needs_more_evidence(cell, mass, kept):
    masses = np.zeros(32)
    masses[1:4], masses[cell] = (1 - mass) / 3, mass
    found = Histogram(np.arange(33.0), masses, stray=0.01).cleaned(sd=0.01)
    assert (found.masses[cell] > 0) == kept


@pytest.mark.parametrize("protocol", [GLM, Average, ReBoot])
def test_under_heavy_noise_a_skewed_count_is_predicted_near_its_mean(protocol):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((4000, 6)), columns=list("abcdef"))
    rows["y"] = rng.poisson(rng.gamma(0.7, 3 / 0.7, 4000))
    schema = Schema.of({x: {"range": [0, 1]} for x in "abcdef"} | {"y": {"range": [0, 80]}}, "y")
    errors = []
    for seed in range(16):
        sites = [
            SimulatedSite(rows[i::2], schema, Budget(0.15), seed=2 * seed + i) for i in range(2)
        ]
        predicted = protocol(family="poisson").fit(sites, 0.15).predict(rows[:200])
        errors.append(np.sqrt(np.mean(np.log(predicted / rows.y.mean()) ** 2)))
    assert np.mean(errors) < 0.22
