import sys
from decimal import Decimal

import numpy as np
import pytest

from privdl import Budget, InputError
from privdl.accounting import Pure
from privdl.protocols.registry import protocols
from privdl.verify import replay, sample, suite
from privdl_mechanisms import LaplaceMechanism


def counts(scale, width=1, seed=0):
    rng, noise = np.random.default_rng(seed), LaplaceMechanism(scale, 1)
    return lambda value, runs: noise.simulate(np.full(runs * width, value), rng).reshape(runs, -1)


def test_the_bound_on_a_true_epsilon_of_one_is_close():
    verdict = sample(counts(1), 0, 1, epsilon=1, runs=100_000, batch=True)
    assert 0.97 < verdict.epsilon <= 1 and str(verdict).startswith("No violation found.")


@pytest.mark.parametrize(("scale", "fair"), [(1, True), (0.85, False)])
def test_false_alarms_are_as_rare_as_stated(scale, fair):
    # At the stated 20%, over 34 false alarms in 100 would come once in 2,900 times.
    noisy = counts(scale)
    verdicts = [
        sample(noisy, 0, 1, epsilon=1, runs=2000, confidence=0.8, batch=True) for _ in range(100)
    ]
    assert (sum(verdict.violated for verdict in verdicts) <= 34) == fair


@pytest.mark.parametrize(("scale", "violated"), [(20, False), (10, True)])
def test_the_curve_catches_many_queries_with_too_little_noise(scale, violated):
    claim = {"epsilon": 1, "releases": [Pure(0.05, count=20)], "confidence": 0.999}
    verdict = sample(counts(scale, 20), 0, 1, batch=True, **claim)
    assert verdict.violated == violated and verdict.epsilon < 1


@pytest.mark.parametrize(("delta", "violated"), [(0.1, False), (0.01, True)])
def test_delta_excuses_only_so_much_exposure(delta, violated):
    rng = np.random.default_rng(0)

    def exposing(name):
        return {"name": name if rng.random() < 0.1 else None}

    verdict = sample(exposing, "ann", "bob", epsilon=1, delta=delta, runs=3000, confidence=0.999)
    assert verdict.violated == violated


def test_an_exception_or_a_length_is_an_output():
    assert sample(lambda x: 0 / x, 0, 1, epsilon=1, runs=100).violated
    assert sample(lambda x: [0] * x, 0, 3, epsilon=1, runs=100).violated


def test_a_test_that_could_not_fail_is_refused(frame, schema):
    with pytest.raises(InputError, match=r"Every run failed.*ZeroDivision"):
        sample(lambda x: x / 0, 0, 1, epsilon=1, runs=100)
    with pytest.raises(InputError, match="look inside"):
        sample(lambda x: object(), 0, 1, epsilon=1, runs=100)
    with pytest.raises(InputError, match="State the claim"):
        sample(abs, 0, 1)
    with pytest.raises(InputError, match="not tested"):
        replay(lambda sites: 1 / 0, frame[:2], frame[:3], schema, Budget(1))


@pytest.mark.parametrize(
    ("only", "runs"),
    [("mechanism/", 10_000), ("/replay", 100), ("oracle/local-site/", 10_000)]
    + [(f"protocol/{name}/*/example-gaussian", 100) for name in protocols()],
)
def test_no_violation_is_found_in_the_product(only, runs):
    found = dict(suite(only, runs=runs, confidence=0.999, seed=0))
    assert found and not {name: str(v) for name, v in found.items() if v.violated}


def test_the_command(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path[:])
    (tmp_path / "mine.py").write_text(
        "import random\nrandom = random.Random(0)\n"
        "def answer(bit):\n    return bit if random.random() < 0.75 else 1 - bit\n"
    )
    line = "verify mine.py:answer --first 0 --second 1 --runs 5000"
    assert 1 < run(f"{line} --epsilon 1.1 --json")["checks"][0]["epsilon"] < 1.1
    assert "Violation found" in run(f"{line} --epsilon 0.9", 1)
    assert "No violation found in 2" in run("verify --only mechanism/laplace --runs 500 --seed 1")
    for bad in ("", "--epsilon -1", "--epsilon 1 --first [", "--epsilon 1 --runs 5"):
        run(f"{line} {bad}", 2)
    assert "are equal" in run("verify mine.py:answer --first 0 --second 0 --epsilon 1", 2)
    assert "no function" in run("verify mine.py:other --first 0 --second 1 --epsilon 1", 2)


@pytest.mark.parametrize(
    "wrapped",
    [Decimal, "mean: {}".format, lambda x: iter([x]), lambda x: 2**70 + round(x), sys.exit],
)
def test_no_wrapping_hides_a_leak(wrapped):
    rng = np.random.default_rng(0)

    def leak(bit):
        return wrapped(bit + rng.uniform(0, 0.1)) if bit or wrapped is not sys.exit else 0

    assert sample(leak, 0, 1, epsilon=1, runs=500).violated


@pytest.mark.parametrize("inputs", [([0], [0, 1]), (np.zeros(2), np.ones(2)), ({}, {"a": [1]})])
def test_a_function_that_changes_its_input_is_refused(inputs):
    def emptying(data):
        told = str(data)
        data.fill(0) if isinstance(data, np.ndarray) else data.clear()
        return told

    with pytest.raises(InputError, match="changes its input"):
        sample(emptying, *inputs, epsilon=1, runs=100)
