"""The Appendix A table, made small."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "communication.py"
ERROR = 0.05
ONE_ROUND = ["`conjunction-one-round`", "`box`", "`separator-average`", "version space"]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def tables(script):
    return [script["measure"](rows=3000, sites=k, epsilon=1.0, error=ERROR, runs=1) for k in (2, 4)]


def test_without_noise_every_protocol_learns_and_none_beats_the_lower_bound(tables):
    for table in tables:
        # Robust halving promises only about 7 times the best error plus the target.
        allowed = table["protocol"].map({"robust halving": 7 * (0.01 + ERROR)}).fillna(0.1)
        assert (table["error"] < allowed)[table["privacy"] != "epsilon 1"].all()
        assert (table["bits"] > table["least bits"]).all()


def test_whatever_sends_an_example_is_marked_not_private(script, tables):
    table = tables[0]
    assert set(table[table["examples"] > 0]["privacy"]) == {"not private"}
    lines = script["markdown"](table).splitlines()
    assert len(lines) == 2 + len(table)
    assert {line.count("|") for line in lines} == {table.shape[1] + 1}


def test_one_round_protocols_grow_with_the_sites_and_sampling_does_not(tables):
    few, many = tables
    growth, one_round = many["bits"] / few["bits"], few["protocol"].isin(ONE_ROUND)
    assert one_round.sum() == 7
    assert (many["rounds"][one_round] == 1).all()
    assert growth[one_round].to_numpy() == pytest.approx(2, rel=0.1)
    assert growth[few["protocol"] == "sample-and-send"].item() == pytest.approx(1, rel=0.01)
