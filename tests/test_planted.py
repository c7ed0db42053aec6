import pytest

from privdl import InputError, planted

GENERATORS = [
    planted.conjunction,
    planted.disjunction,
    planted.decision_list,
    planted.box,
    planted.separator,
    planted.intervals,
]


@pytest.mark.parametrize("generate", GENERATORS)
def test_half_the_rows_are_positive_and_a_seed_repeats(generate):
    data = generate(2000, sites=4, test_rows=4000)
    assert data.test.y.mean() == pytest.approx(0.5, abs=0.04)  # Five standard errors.
    assert [len(site) for site in data.sites] == [500] * 4
    assert list(data.test) == list(data.schema.columns)
    assert data.train.equals(generate(2000, sites=4, test_rows=4000).train)
    assert not data.train.equals(generate(2000, sites=4, test_rows=4000, seed=1).train)


@pytest.mark.parametrize("generate", [planted.conjunction, planted.disjunction])
def test_the_truth_gives_the_test_labels_and_noise_flips_only_training_ones(generate):
    data = generate(4000, noise=0.2, correlation=0.5, lopsided=True)
    rule = data.truth.replace("=", "==")
    assert (data.test.eval(rule) == data.test.y).all()
    assert (data.train.eval(rule) != data.train.y).mean() == pytest.approx(0.2, abs=0.03)


def test_skewed_sites_differ_in_size_and_labels():
    first, *_, last = planted.box(2000, sites=4, skew=1).sites
    assert len(last) > 9 * len(first) and first.y.mean() == 0 and last.y.mean() > 0.8


def test_impossible_requests_are_refused():
    with pytest.raises(InputError, match="literals <= bits"):
        planted.conjunction(100, bits=3, literals=5)
