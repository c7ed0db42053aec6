import numpy as np
import pytest

from privdl import Budget, ExactSite, SimulatedSite, planted
from privdl.protocols.separators import MarginPerceptron, SeparatorAverage


def exact(data):
    return [ExactSite(rows, data.schema) for rows in data.sites]


@pytest.mark.parametrize(("d", "k"), [(3, 1), (3, 8), (30, 3)])
def test_the_average_takes_one_round_and_one_vector_a_site(d, k):
    data = planted.separator(10_000, d, sites=k, skew=1)
    model = SeparatorAverage().fit(exact(data), 1)
    assert data.error(model) < 0.03 and model.rounds == 1 and model.bits <= k * (22 * d + 200)


@pytest.mark.parametrize(("d", "k", "margin"), [(5, 2, 0.1), (5, 6, 0.3), (60, 3, 0.2)])
def test_the_perceptron_fits_every_row_within_theorem_6(d, k, margin):
    data = planted.separator(300, d, margin=margin, sites=k, skew=1)
    points = data.train.drop(columns="y").to_numpy()
    spread = np.abs(np.triu(points @ points.T, 1)).max()
    model = MarginPerceptron(error=0, spread=spread, intercept=False).fit(exact(data), 1)
    assert (model.predict(data.train) == data.train.y).all()
    assert model.hypothesis.details["converged"]
    assert 0 < model.hypothesis.details["updates"] <= 3 / margin**2
    assert model.rounds <= k * (1 + 3 * spread / margin**2)


def test_sites_pass_the_vector_on_once_few_rows_fall_short():
    data = planted.separator(3000, 5, sites=3)
    model = MarginPerceptron(error=0.1).fit(exact(data), 1)
    assert model.hypothesis.details["converged"] and data.error(model) < 0.1


@pytest.mark.parametrize("protocol", [SeparatorAverage(), MarginPerceptron()])
@pytest.mark.parametrize("delta", [0, 1e-6])
def test_separators_learn_under_noise(protocol, delta):
    data = planted.separator(10_000, 6, margin=0.1, sites=2)
    sites = [
        SimulatedSite(t, data.schema, Budget(1, delta), seed=i) for i, t in enumerate(data.sites)
    ]
    assert data.error(protocol.fit(sites, 1, delta)) < 0.03


def test_the_perceptron_uses_categories_and_an_intercept(frame, schema):
    rows = frame.assign(ill=np.where(frame.age + 30 * (frame.ward == 2) > 75, "yes", "no"))
    model = MarginPerceptron(error=0.05).fit(ExactSite(rows, schema), 1)
    assert np.mean(model.predict(rows) == rows.ill) > 0.97
    assert "[ward is 2]" in model.hypothesis.text and "(age - 50) / 50" in model.hypothesis.text
