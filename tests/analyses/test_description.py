import json
import re

import numpy as np
import pandas as pd
import pytest

import privdl
from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite
from privdl.protocols.statistics import figures, tails

SCHEMA = Schema.of(
    {
        "cost": {"range": [0, 1e4]},
        "visits": {"range": [0, 50]},
        "ward": {"categories": ["=a", "<b>", "c"]},
        "arm": {"categories": [0, 1]},
    }
)
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "cost": np.where(RNG.random(3000) < 0.1, np.nan, RNG.lognormal(3, 1, 3000)),
        "visits": RNG.poisson(2, 3000),
        "ward": RNG.choice(["=a", "<b>", "c", None], 3000),
        "arm": RNG.choice([0, 1], 3000, p=[0.3, 0.7]),
    }
)


def exact(figure, rows=ROWS):
    groups = {"overall": rows, "(missing)": rows[rows.arm.isna()]}
    values = groups.get(figure.group, rows[rows.arm == figure.group])[figure.column]
    if figure.statistic == "percent":
        return 100 * (values.dropna() == figure.level).mean()
    if figure.statistic in ("n", "missing"):
        return (values.isna() == (figure.statistic == "missing")).sum()
    if figure.statistic in ("mean", "sd"):
        return values.mean() if figure.statistic == "mean" else values.std()
    return values.quantile(figures.QUARTILES[figure.statistic])


def described(seed, epsilon=1, delta=0, rows=ROWS, **terms):
    site = SimulatedSite(rows, SCHEMA, Budget(epsilon, delta), seed=seed, **terms)
    return privdl.describe(site, by="arm", epsilon=epsilon, delta=delta)


def test_without_noise_it_is_what_pandas_gives():
    rows = ROWS.assign(arm=ROWS.arm.mask(ROWS.index < 40))
    sites = [ExactSite(rows[i::2], SCHEMA) for i in range(2)]
    table = privdl.describe(sites, by="arm", epsilon=1, delta=1e-6).to_frame()
    assert list(table) == ["column", "group", "statistic", "level", "value", "low", "high"]
    assert set(table.group) == {"overall", 0, 1, "(missing)"}
    assert table.value.tolist() == pytest.approx([exact(f, rows) for f in table.itertuples()])


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_totals_agree(delta):
    table = described(1, delta=delta).to_frame()
    counts = table[table.statistic.isin(["n", "missing"])].groupby(["group", "column"]).value.sum()
    sizes = counts.unstack()
    assert (sizes.nunique(axis=1) == 1).all()
    assert sizes.cost["overall"] == sizes.cost[0] + sizes.cost[1]
    percents = table[table.statistic == "percent"].groupby("group").value.sum()
    assert percents.tolist() == pytest.approx([100] * 3)
    n, mean = (
        table.query("column == 'cost' and statistic == @s").value.values for s in ("n", "mean")
    )
    assert n[0] * mean[0] == pytest.approx(n[1:] @ mean[1:])


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_intervals_cover_and_narrower_ones_do_not(delta, monkeypatch):
    """Seeded; with other seeds, about 1 false alarm in 100."""
    truth = {(f.column, f.group, f.statistic, f.level): exact(f) for f in described(0).figures}

    def coverage(runs):
        found = pd.concat(described(seed, delta=delta).to_frame() for seed in range(runs))
        values = [truth.get(tuple(line[:4]), np.nan) for line in found.values]
        return ((found.low <= values) & (found.high >= values)).groupby(found.statistic).mean()

    assert coverage(20).min() >= 0.88
    monkeypatch.setattr(figures, "reach", lambda *_: 0.3)
    assert coverage(5).min() < 0.7


def test_what_noise_swamps_is_not_shown_as_a_number(tmp_path):
    table = described(0, rows=pd.concat([ROWS[ROWS.arm == 0][:8], ROWS[ROWS.arm == 1]]))
    means = {f.group: f for f in table.figures if (f.column, f.statistic) == ("visits", "mean")}
    assert means[0].swamped and not means[1].swamped
    assert "? (?)" in repr(table) and "? (?)" in table.to_html()
    table.to_csv(tmp_path / "table.csv")
    written = pd.read_csv(tmp_path / "table.csv")
    assert written.value.isna().tolist() == [figure.swamped for figure in table.figures]
    assert "'=a" in set(written.level) and "&lt;b&gt;" in table.to_html()


@pytest.mark.filterwarnings("ignore:This buys")
@pytest.mark.parametrize(
    "privacy",
    [
        privdl.ExampleLevel(neighbours="replace-one"),
        privdl.ExampleLevel(person="id", max_rows=2),
        privdl.Local(entity="row"),
        "distributional",
    ],
)
def test_every_kind_of_site_can_be_described(privacy):
    rows = ROWS.assign(id=ROWS.index // 2) if getattr(privacy, "person", None) else ROWS
    table = described(0, 8, 1e-6, rows, privacy=privacy)
    found = [f for f in table.figures if f.group != "(missing)"]
    assert np.mean([f.low <= exact(f) <= f.high for f in found]) > 0.88
    json.dumps(table.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "terms",
    [{"columns": []}, {"columns": ["cost", "cost"]}, {"by": "cost", "bins": 5000}, {"bins": 3}],
)
def test_bad_input_is_free(terms):
    site = SimulatedSite(ROWS, SCHEMA, Budget(1), seed=0)
    with pytest.raises(InputError):
        privdl.describe(site, **terms, epsilon=1)
    assert site.ledger.spent() == (0, 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_of_one_cell_have_the_same_decimal_places(seed):
    cells = [cell.value for _, line in described(seed).lines() for cell in line]
    assert any("[" in cell for cell in cells)
    for cell in cells:
        assert len({len(digits) for digits in re.findall(r"\d[\d,]*\.?(\d*)", cell)}) <= 1, cell


def test_intervals_allow_for_outliers_that_the_noise_hides(monkeypatch):
    """Seeded. At the true 97%, other seeds would raise about 1 false alarm in 100."""
    x = np.append(np.random.default_rng(0).normal(5, 1, 1990), [60] * 10)
    schema, truth = privdl.Schema.of({"x": {"range": [0, 100]}}), [x.mean(), x.std(ddof=1)]

    def tables(runs):
        for seed in range(runs):
            site = privdl.SimulatedSite({"x": x}, schema, privdl.Budget(1), seed=seed)
            yield [
                f for f in privdl.describe(site, epsilon=1).figures if f.statistic in ("mean", "sd")
            ]

    def coverage(found):
        return np.mean(
            [[f.low <= t <= f.high for f, t in zip(pair, truth, strict=True)] for pair in found], 0
        )

    found = list(tables(30))
    assert coverage(found).min() >= 0.88
    assert sum(mean.swamped for mean, _ in found) < 15  # Only where the outliers show.
    assert any("/+" in sd.texts().margin for _, sd in found)
    monkeypatch.setattr(tails, "_HORIZON", 2)
    monkeypatch.setattr(tails, "CLEAR", 99)

    assert coverage(tables(10)).max() < 0.5


def test_sites_are_groups_as_a_column_would_be():
    parts = {"west": ROWS[:300], "east": ROWS[300:]}
    sites = [ExactSite(rows, SCHEMA, name=name) for name, rows in parts.items()]
    schema = Schema.of(SCHEMA.model_dump()["columns"] | {"site": {"categories": ["east", "west"]}})
    pooled = ExactSite(pd.concat(rows.assign(site=name) for name, rows in parts.items()), schema)
    found, expected = (privdl.describe(each, by="site", epsilon=1) for each in (sites, pooled))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), atol=1e-6)
    with pytest.raises(privdl.InputError, match="two sites"):
        privdl.describe(sites[0], by="site", epsilon=1)


def test_a_site_s_group_has_only_that_site_s_noise():
    sites = [SimulatedSite(ROWS, SCHEMA, Budget(1), seed=i, name=f"s{i}") for i in range(9)]
    counts = privdl.count(sites, by="site", epsilon=1)
    twin = SimulatedSite(ROWS, SCHEMA, Budget(1), seed=0)
    assert counts.sd == privdl.count(twin, epsilon=1).sd
    assert len(counts.value) == 9 and abs(counts.value - len(ROWS)).max() < 15


def test_a_lone_group_is_the_whole(frame, schema):
    table = privdl.describe(ExactSite(frame, schema), "change", by="age", bins=1, epsilon=1)
    assert table.to_frame().query("statistic == 'n'").value.tolist() == [4000]
