"""Each protocol's communication grows as its theorem says.

Runs are seeded. Where a law separates two protocols, the other must break it on the same data.
"""

import math

import numpy as np
import pytest

from privdl import baselines, planted
from privdl.baselines import Perceptron, Separator, VolumeHalving
from privdl.errors import InputError


def rng(seed=0):
    return np.random.default_rng(seed)


def arrays(frame):
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()


def separable(rows, dimensions, **options):
    data = planted.separator(rows, dimensions, sites=3, skew=0.8, **options)
    return [arrays(site) for site in data.sites], arrays(data.test)


def error_of(fit, *parts):
    return np.mean(np.concatenate([fit.predict(x) != y for x, y in parts]))


def exponent(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def test_examples_grow_with_log_of_1_over_error_for_boosting_but_not_for_sampling():
    parts, _ = separable(30_000, 8)
    errors = np.array([1e-1, 1e-2, 1e-3])
    boosted, sampled = [], []
    for error in errors:
        each = baselines.examples_per_step(8, error)
        fits = [
            baselines.sampled_boosting(parts, rng(seed), each, 200, error, Separator.fit)
            for seed in range(5)
        ]
        boosted.append(np.mean([fit.examples for fit in fits]))
        once = baselines.sample_size(8, error)
        fits.append(baselines.sample_and_send(parts, rng(), once, Separator.fit))
        sampled.append(fits[-1].examples)
        assert max(error_of(fit, *parts) for fit in fits) <= error
    assert 0.7 < exponent(np.log(1 / errors), boosted) < 1.4
    assert exponent(np.log(1 / errors), sampled) > 3


def test_boosting_trades_examples_for_rounds():
    parts, _ = separable(20_000, 8)
    fits = [
        baselines.sampled_boosting(
            parts, rng(), baselines.examples_per_step(8, 0.001, c), 200, 0.001, Separator.fit
        )
        for c in (None, 3, 2)
    ]
    assert fits[0].meter.rounds > fits[1].meter.rounds > fits[2].meter.rounds
    assert fits[0].examples < fits[1].examples < fits[2].examples
    assert fits[2].meter.rounds <= 2 * 3 * 2  # At most 3c steps, of two rounds each.
    assert max(error_of(fit, *parts) for fit in fits) <= 0.001


def test_the_perceptron_keeps_its_mistake_bound_and_sends_one_example_a_round():
    parts, _ = separable(2000, 10, margin=0.1)
    fit = baselines.mistake_bound(parts, Perceptron())
    assert 0 < fit.examples == fit.meter.rounds <= 1 / 0.1**2
    assert error_of(fit, *parts) == 0


def test_the_trap_costs_perceptrons_1_over_margin_squared_and_halving_little():
    margins = np.array([0.08, 0.04, 0.02])

    def growth(protocol):
        traps = [baselines.perceptron_trap(margin) for margin in margins]
        fits = [protocol(trap) for trap in traps]
        assert all(error_of(fit, *trap) == 0 for fit, trap in zip(fits, traps, strict=True))
        return exponent(1 / margins, [fit.meter.rounds for fit in fits])

    assert growth(baselines.round_robin_perceptron) == pytest.approx(2, abs=0.15)
    assert growth(lambda p: baselines.mistake_bound(p, Perceptron())) == pytest.approx(2, abs=0.15)
    assert growth(lambda p: baselines.mistake_bound(p, VolumeHalving(3, rng()))) < 0.5


@pytest.mark.parametrize("dimensions", [5, 20])
def test_halving_sends_d_log_1_over_margin_examples(dimensions):
    parts, test = separable(3000, dimensions, margin=0.002)
    fit = baselines.mistake_bound(parts, VolumeHalving(dimensions, rng()))
    bound = dimensions * math.log2(1 / 0.002)
    assert fit.examples < bound
    with pytest.raises(InputError, match="Mistakes remain"):
        baselines.mistake_bound(parts, Perceptron(), most_rounds=math.ceil(bound))
    assert error_of(fit, *parts) == 0
    assert error_of(fit, test) < 0.01


def test_mistake_driven_protocols_stop_on_rows_that_nothing_separates():
    parts, _ = separable(300, 3, noise=0.2)
    with pytest.raises(InputError, match="after 50 rounds"):
        baselines.mistake_bound(parts, Perceptron(), most_rounds=50)
    with pytest.raises(InputError, match="No separator fits"):
        baselines.mistake_bound(parts, VolumeHalving(3, rng()))
    with pytest.raises(InputError, match="most_updates=50"):
        baselines.round_robin_perceptron(parts, most_updates=50)
    with pytest.raises(InputError, match="made for 4 columns"):
        baselines.mistake_bound(parts, VolumeHalving(4, rng()))


@pytest.mark.parametrize("bits", [24, 240])
def test_parity_takes_linear_bits_though_neither_site_could_learn_it_alone(bits):
    draw = rng()
    truth = draw.integers(2, size=bits)
    parts, tests = [], []
    for basis in draw.integers(2, size=(2, bits // 3, bits)):
        x = draw.integers(2, size=(bits + 500, len(basis))) @ basis % 2
        parts.append((x[:bits], x[:bits] @ truth % 2))
        tests.append((x[bits:], x[bits:] @ truth % 2))
    for fit in baselines.two_site_parity(parts):
        assert error_of(fit, *tests) == 0
        assert (fit.meter.rounds, fit.examples) == (1, 0)
        assert fit.meter.bits == 2 * (bits * 4 / 3 + 16)  # Base64, in quotes.
        assert fit.meter.bits > baselines.lower_bound_bits(bits, 0.01)
    alone, _ = baselines.two_site_parity([parts[0], parts[0]])
    assert error_of(alone, tests[1]) > 0.4


def test_parity_refuses_what_the_theorem_does_not_cover():
    part = np.ones((2, 3)), np.ones(2)
    for parts, cause in [
        ([part] * 3, "exactly two"),
        ([part, (part[0], np.arange(2))], "No parity fits"),
        ([part, (2 * part[0], part[1])], "0 or 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            baselines.two_site_parity(parts)


def thresholds(count):
    return [lambda x, cut=cut: x[:, 0] > cut for cut in np.arange(count) / count]


def line(rows, noise=0.0, seed=0):
    """Sites that each see one stretch of [0, 1], labelled by a threshold at 1/8."""
    draw = rng(seed)
    x = np.sort(draw.random((rows, 1)), axis=0)
    y = (x[:, 0] > 1 / 8) ^ (draw.random(rows) < noise)
    return list(zip(np.array_split(x, 4), np.array_split(y, 4), strict=True))


def test_version_spaces_intersect_to_that_of_the_pooled_rows_at_a_cost_free_of_rows():
    hypotheses, parts = thresholds(256), line(40)
    fit = baselines.version_space(parts, hypotheses)
    pooled = [h for h in hypotheses if all((h(x) == y).all() for x, y in parts)]
    grid = np.linspace(0, 1, 1000)[:, None]
    assert len(pooled) > 1
    assert np.allclose(fit.predict_proba(grid)[:, 1], np.mean([h(grid) for h in pooled], axis=0))
    assert baselines.version_space(line(4000), hypotheses).meter == fit.meter
    with pytest.raises(InputError, match="robust_halving"):
        baselines.version_space(line(4000, noise=0.02), hypotheses)


@pytest.mark.parametrize("noise", [0.0, 0.005, 0.02])
def test_robust_halving_comes_near_the_best_error(noise):
    fit = baselines.robust_halving(line(20_000, noise), thresholds(256), rng(), error=0.002)
    # The majority of the whole class, where it starts, errs on 3/8.
    assert error_of(fit, *line(20_000, noise, seed=1)) < 7 * (noise + 0.002)


def test_robust_halving_sends_examples_by_the_log_of_the_class():
    parts, counts = line(20_000), np.array([16, 128, 1024])
    fits = [baselines.robust_halving(parts, thresholds(n), rng(), 0.0002) for n in counts]
    assert all(fit.meter.rounds <= np.log2(n) + 1 for fit, n in zip(fits, counts, strict=True))
    assert exponent(counts, [fit.examples for fit in fits]) < 0.4
    assert fits[-1].examples < baselines.sample_size(1, 0.0002) / 10


def test_robust_halving_refuses_a_class_with_nothing_good_in_it():
    with pytest.raises(InputError, match="No hypothesis has"):
        baselines.robust_halving(line(2000, noise=0.5), thresholds(8), rng(), 0.01)
    for hypotheses in ([], [3], [lambda x: x], [lambda x: x[:, 0]]):
        with pytest.raises(InputError, match="list of functions"):
            baselines.robust_halving(line(20), hypotheses, rng(), 0.01)


@pytest.mark.parametrize("error", [0.001, 0.05, 0.125, 0.3])
def test_the_lower_bound_is_just_under_the_exact_count_of_labellings(error):
    covered = sum(math.comb(400, flips) for flips in range(int(2 * error * 400) + 1))
    exact = max(0, 400 - math.log2(covered) - 1)
    assert exact - 10 < baselines.lower_bound_bits(400, error) <= exact
