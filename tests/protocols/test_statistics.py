import numpy as np
import pandas as pd
import pytest

import privdl
from privdl import Budget, InputError, SimulatedSite, Site


@pytest.fixture
def sites(frame, schema):
    return [Site(frame[i::2], schema, Budget(1e10, 1e-6)) for i in range(2)]


@pytest.mark.parametrize(
    ("where", "truth"),
    [
        ({"sex": "female"}, "sex == 'Female'"),
        ({"ward": [1, 3], "age": (30, 40)}, "ward != 2 and 30 <= age <= 40"),
        ({"age": ">65"}, "age > 65"),
        (["age>=30", "age<40", "ward=1|2"], "30 <= age < 40 and ward < 3"),
        (["age!=50", "Sex != Male"], "age != 50 and sex == 'Female'"),
        ("age=50", "age == 50"),
    ],
)
def test_filters_select_what_pandas_does(sites, frame, where, truth):
    assert privdl.count(sites, where=where, epsilon=1e3).value == len(frame.query(truth))


def test_statistics_are_exact_at_a_huge_epsilon(sites, frame):
    assert privdl.sum(sites, "change", epsilon=1e9).value == pytest.approx(frame.change.sum())
    assert privdl.mean(sites, "age", epsilon=1e9).value == pytest.approx(frame.age.mean())
    ages = privdl.histogram(sites, "age", bins=4, epsilon=1e3)
    assert list(ages.value) == [*np.histogram(frame.age, 4, (0, 100))[0], 0]
    assert ages.labels["age"] == ["[0, 25)", "[25, 50)", "[50, 75)", "[75, 100]", None]
    table = privdl.crosstab(sites, "sex", "ward", epsilon=1e3)
    assert np.array_equal(table.value[:-1, :-1], pd.crosstab(frame.sex, frame.ward))


def test_epsilon_is_the_total_for_the_call_and_laplace_needs_no_delta(sites):
    privdl.mean(sites, "age", epsilon=1, delta=1e-6)
    privdl.crosstab(sites, "age", "ward", epsilon=1)
    assert [site.ledger.spent() for site in sites] == [(2, 0)] * 2


def test_bad_input_is_free(sites):
    for where in ({"sex": "Other"}, {"height": 1}, "age>old", "sex", ["sex=Male", "sex=Female"]):
        with pytest.raises(InputError):
            privdl.count(sites, where=where, epsilon=1)
    with pytest.raises(InputError, match="categories"):
        privdl.mean(sites, "sex", epsilon=1)
    with pytest.raises(TypeError, match="epsilom"):
        privdl.count(sites, epsilom=0.1)
    assert len(sites[0].ledger.records()) == 2


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("statistic", ["count", "sum", "mean"])
def test_intervals_cover_and_narrower_ones_do_not(frame, schema, statistic, count):
    """Seeded; with other seeds, about 1 false alarm in 500 a case."""
    rows = frame[:300]
    sites = [SimulatedSite(rows[i::count], schema, Budget(1e4), seed=i) for i in range(count)]
    truth, columns = getattr(rows.age, statistic)(), ["age"] * (statistic != "count")
    answers = [getattr(privdl, statistic)(sites, *columns, epsilon=0.5) for _ in range(250)]

    def coverage(confidence):
        return np.mean([a <= truth <= b for a, b in (x.interval(confidence) for x in answers)])

    assert coverage(0.95) >= 0.91 > coverage(0.7)
