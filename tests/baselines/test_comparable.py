"""The two baselines that take any table, and what every baseline refuses."""

import numpy as np
import pytest

import privdl
from privdl import baselines
from privdl.baselines.wire import send_bits, send_examples
from privdl.demo import load_adult
from privdl.errors import InputError
from privdl.queries.meter import Meter


@pytest.fixture(params=baselines.COMPARABLE)
def learn(request):
    return lambda parts: baselines.COMPARABLE[request.param](parts, np.random.default_rng(0))


def table(rows, seed):
    """The label follows a number, a category, and whether a cell is missing."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(rows, 2)), rng.integers(5, size=rows)])
    x[rng.random(rows) < 0.2, 1] = np.nan
    y = (x[:, 0] > 0.8) | np.isnan(x[:, 1]) | (x[:, 2] == 3)
    return np.column_stack([x, np.full(rows, np.nan)]), y.astype(int)


def test_learns_from_sites_that_each_hold_one_class_or_nothing(learn):
    (x, y), (test_x, test_y) = table(8000, 0), table(2000, 1)
    fit = learn([(x[y == 0], y[y == 0]), (x[:0], y[:0]), (x[y == 1], y[y == 1])])
    chances = fit.predict_proba(test_x)
    assert chances.shape == (2000, 2)
    assert np.allclose(chances.sum(axis=1), 1)
    assert np.mean(fit.predict(test_x) == test_y) > 0.98
    assert 0 < fit.examples <= 5000
    assert fit.meter.bits > 8 * 40 * fit.examples  # Two floats in full, in most rows.
    assert "not private" in repr(fit)
    assert fit.predict_proba(x[:0]).shape == (0, 2)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("rows", [1, 30])
def test_one_class_is_predicted_everywhere(learn, label, rows):
    fit = learn([(table(rows, 0)[0], np.full(rows, label))])
    assert (fit.predict(table(50, 1)[0]) == label).all()


def test_values_past_the_range_and_precision_of_float32(learn):
    steps = np.arange(400.0)
    for x in (steps * 1e200, 1e12 + steps):
        fit = learn([(x[:, None], steps >= 200)])
        assert np.mean(fit.predict(x[:, None]) == (steps >= 200)) > 0.98


def test_sites_count_in_proportion_to_their_rows(learn):
    fit = learn([(np.zeros((9000, 1)), np.ones(9000)), (np.zeros((1000, 1)), np.zeros(1000))])
    # Five standard errors of a sample of 5,000; equal weights would give 0.5.
    assert fit.predict_proba([[0]])[0, 1] == pytest.approx(0.9, abs=0.02)


def test_a_small_table_is_sent_whole_and_once():
    fit = baselines.sample_and_send([table(30, 0), table(12, 1)], np.random.default_rng(0))
    assert (fit.examples, fit.meter.rounds) == (42, 1)


def test_messages_are_counted_as_encoded():
    meter = Meter()
    x, y = send_examples(meter, np.array([[2.0, np.nan, 0.1]]), np.array([1]), copies=3)
    assert meter.bits == 3 * 8 * len("[[2,null,0.1,1]]")
    np.testing.assert_array_equal(np.append(x, y), [2, np.nan, 0.1, 1])
    bits = np.arange(21) % 3 == 0
    np.testing.assert_array_equal(send_bits(meter := Meter(), bits), bits)
    assert meter.bits == 8 * len('"kkkg"')


def test_every_baseline_refuses_a_private_site():
    train, _, schema = load_adult()
    site, rng = privdl.Site(train[:20], schema, privdl.Budget(epsilon=1.0)), np.random.default_rng()
    for run in (
        lambda parts: baselines.sample_and_send(parts, rng),
        lambda parts: baselines.sampled_boosting(parts, rng),
        lambda parts: baselines.mistake_bound(parts, baselines.Perceptron()),
        lambda parts: baselines.version_space(parts, []),
        lambda parts: baselines.robust_halving(parts, [], rng, 0.1),
        baselines.round_robin_perceptron,
        baselines.two_site_parity,
    ):
        for parts in (site, [site, site], [(site, site)]):
            with pytest.raises(InputError, match="not private and takes no site"):
                run(parts)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([], "no examples"),
        ([(np.ones((0, 2)), np.ones(0))], "no examples"),
        ([(np.ones((3, 2)), np.ones(2))], "one row for each label"),
        ([(np.ones((2, 0)), np.ones(2))], "needs columns"),
        ([(np.ones((2, 2)), np.array([-1, 1]))], "0 to 1"),
        ([(np.ones((2, 2)), np.array([np.nan, 1]))], "0 to 1"),
        ([(np.full((2, 2), np.inf), np.ones(2))], "infinite"),
        ([(np.full((2, 2), "a"), np.ones(2))], "numeric"),
        ([(np.ones((2, 2, 2)), np.ones(2))], "Flatten"),
        ([(np.ones((2, 2)), np.ones(2)), (np.ones((2, 3)), np.ones(2))], "Part 1.*same columns"),
    ],
)
def test_bad_parts_are_refused_by_cause(learn, parts, cause):
    with pytest.raises(InputError, match=cause):
        learn(parts)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"examples": 0}, "examples must"),
        ({"steps": 2.5}, "steps must"),
        ({"error": float("nan")}, "error must"),
        ({"learner": baselines.Separator.fit}, "no missing values"),
        ({"learner": lambda x, y, rng: np.sum}, "dataclass"),
    ],
)
def test_bad_settings_are_refused_by_name(setting, cause):
    with pytest.raises(InputError, match=cause):
        baselines.sampled_boosting([table(50, 0)], np.random.default_rng(0), **setting)


def test_prediction_needs_the_fitted_columns(learn):
    with pytest.raises(InputError, match="4 columns"):
        learn([table(50, 0)]).predict(np.ones((3, 5)))
