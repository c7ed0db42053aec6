from datetime import date

import numpy as np
import pandas as pd
import pytest

import privdl
from privdl import Budget, ExactSite, InputError, Schema, SimulatedSite, Site, Synthesizer
from privdl.core.work import Work
from privdl.ingest.intake import read
from privdl.protocols.binning import onto_simplex
from privdl.protocols.synthesis import measuring

WARD = Schema.of(
    {
        "age": {"range": [0, 110]},
        "cost": {"range": [0, 1e6]},
        "creatinine": {"range": [0, 12]},
        "code": {"categories": [f"c{i}" for i in range(300)]},
        "note": {"categories": ["=1+1", "plain"]},
        "admitted": {"range": [date(2015, 1, 1), date(2030, 1, 1)]},
        "left": {"range": [date(2015, 1, 1), date(2030, 1, 1)]},
        "stay": {"days_between": ["admitted", "left"], "range": [0, 365]},
        "log_cost": {"log": "cost", "plus": 1},
        "old": {"threshold": "age", "at_least": 65},
    },
    target="old",
)


@pytest.fixture(scope="module")
def ward():
    rng, n = np.random.default_rng(0), 20_000
    age = rng.integers(18, 95, n)
    admitted = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D")
    return pd.DataFrame(
        {
            "age": age,
            "cost": np.where(rng.random(n) < 0.6, 0, rng.lognormal(7, 0.8, n)),
            "creatinine": np.where(rng.random(n) < 0.2, np.nan, age / 50 + rng.gamma(2, 0.1, n)),
            "code": [f"c{i}" for i in rng.zipf(1.5, n) % 300],
            "note": np.where(age > 50, "=1+1", "plain"),
            "admitted": admitted,
            "left": admitted + pd.to_timedelta(rng.poisson(4, n), "D"),
        }
    )


@pytest.fixture(scope="module")
def model(ward):
    sites = [SimulatedSite(ward[i::2], WARD, Budget(2, 1e-6), seed=i) for i in range(2)]
    return privdl.synthesize(sites, epsilon=2, delta=1e-6)


def test_rows_obey_the_schema(model):
    rows = model.sample(5000, seed=0)
    assert list(rows) == list(WARD.columns)
    parsed, intake = read(rows, WARD)
    assert not any(each.clipped or each.unknown for each in intake.columns.values())
    for name in ("stay", "log_cost", "old"):
        assert np.allclose(rows[name], parsed.columns[name])
    assert rows["age"].dtype == np.int64 and (rows["creatinine"].dropna() % 1 > 0).all()
    assert rows.isna().sum().astype(bool).to_dict() == {c: c == "creatinine" for c in rows}


def test_spikes_skew_stays_and_relations_survive(model, ward):
    rows = model.sample(seed=0)
    assert len(rows) == pytest.approx(len(ward), rel=0.02)
    assert (rows["cost"] == 0).mean() == pytest.approx(0.6, abs=0.03)
    assert rows["cost"][rows["cost"] > 0].median() == pytest.approx(1100, rel=0.25)
    assert rows["creatinine"].isna().mean() == pytest.approx(0.2, abs=0.02)
    assert rows["stay"].median() == 4
    assert rows["old"].mean() == pytest.approx((ward["age"] >= 65).mean(), abs=0.02)
    assert rows["age"].corr(rows["creatinine"], "spearman") > 0.8
    assert (rows["code"] == "c1").mean() == pytest.approx((ward["code"] == "c1").mean(), abs=0.03)
    shown = model.to_frame()
    assert shown["distance"].mean() < 2 * shown["noise"].mean()


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_pairs_are_closer_than_with_independent_columns(frame, schema, delta):
    def distance(rows):
        tables = (pd.crosstab(t["age"] // 20, t["ill"], normalize=True) for t in (rows, frame))
        return next(tables).sub(next(tables), fill_value=0).abs().sum().sum() / 2

    site = SimulatedSite(frame, schema, Budget(1, delta), seed=0)
    rows = privdl.synthesize(site, epsilon=1, delta=delta).sample(4000, seed=0)
    assert distance(rows) < distance(frame.assign(ill=frame["ill"].to_numpy()[::-1])) / 2


def test_a_saved_synthesizer_gives_the_same_rows(model, tmp_path):
    model.save(tmp_path / "s.json")
    again = Synthesizer.read(tmp_path / "s.json")
    assert again.sample(50, seed=1).equals(model.sample(50, seed=1))
    assert again.guarantee == model.guarantee and len(again.sample(0)) == 0


@pytest.mark.filterwarnings("ignore:This b")
@pytest.mark.parametrize(
    ("rows", "columns", "privacy"),
    [
        (0, None, "example"),
        (3, None, "example"),
        (4000, ["age"], "example"),
        (4000, ["sex", "age"], privdl.Local(entity="row")),
    ],
)
def test_few_rows_one_column_and_a_population(frame, schema, rows, columns, privacy):
    site = SimulatedSite(frame[:rows], schema, Budget(4), seed=0, privacy=privacy)
    made = privdl.synthesize(site, columns, epsilon=4).sample(10)
    assert made.shape == (10, len(columns or schema.columns)) and site.ledger.spent()[0] == 4


def test_no_query_is_larger_than_the_servers_were_told(ward, monkeypatch):
    site, told = ExactSite(ward[:3000], WARD), measuring.work(WARD)
    ask, sizes = site.ask, []
    monkeypatch.setattr(site, "ask", lambda *a: (sizes.append(Work.of(a[2], WARD)), ask(*a))[1])
    privdl.synthesize(site, epsilon=1, delta=1e-6)
    assert sizes and all(size | told == told for size in sizes)


def test_a_study_pays_for_it_and_a_resume_asks_the_same(frame, schema):
    study = privdl.Study(Site(frame, schema, Budget(1, 1e-6)), 1, 1e-6)
    first = privdl.synthesize(study, ["age", "ill"], where="sex=Male", share=0.5)
    with pytest.warns(match="Resuming"):
        again = privdl.synthesize(
            study, ["age", "ill"], where="sex=Male", share=0.5, resume=first.guarantee.plan
        )
    assert again.chances == first.chances and study.left == 0.5
    assert first.rows == pytest.approx(2000, abs=300)  # Over ten sds.


@pytest.mark.parametrize("terms", [{"columns": []}, {"columns": ["x"]}, {"target": "x"}])
def test_bad_arguments_cost_nothing(frame, schema, terms):
    site = Site(frame[:9], schema, Budget(1))
    with pytest.raises(InputError):
        privdl.synthesize(site, epsilon=1, **terms)
    assert site.ledger.spent()[0] == 0


def test_files_are_marked_and_never_replace_real_rows(files, run, model):
    run("site init north --data rows.csv --schema schema.toml --epsilon 1")
    assert "another name" in run("synthesize north --epsilon 1 --out rows.csv", 2)
    run("synthesize north --epsilon 1 --dry-run")
    assert run("synthesize north --epsilon 1 --out made.csv --rows 70 --json")["synthetic"]
    assert pd.read_csv("made.csv")["synthetic"].tolist() == ["synthetic"] * 70
    run("sample made.json --out made.csv --rows 5")
    run("site init trial --data made.csv --schema schema.toml --epsilon 1")
    model.save("ward.json")
    run("sample ward.json --out ward.csv --rows 200")
    written = pd.read_csv("ward.csv")
    assert set(written["note"]) == {"'=1+1", "plain"} and len(written["left"][0]) == 10


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_a_small_table_s_columns_are_as_close_as_histograms_with_the_whole_budget(delta):
    """Seeded. It fails if a column is taken for whole numbers, or if none is smoothed."""
    rng, edges = np.random.default_rng(0), np.linspace(-5, 5, 33)
    rows = pd.DataFrame(rng.normal(size=(3000, 16)), columns=list("abcdefghijklmnop"))
    schema = privdl.Schema.of({name: {"range": [-5, 5]} for name in rows})
    site = privdl.SimulatedSite(rows, schema, privdl.Budget(1, delta), seed=0)
    made = privdl.synthesize(site, epsilon=1, delta=delta).sample(3000, seed=0)
    real, ours = (np.array([np.histogram(t[c], edges)[0] for c in t]) for t in (rows, made))
    noise = rng.normal(0, 4.23 * 4, real.shape) if delta else rng.laplace(0, 16, real.shape)
    plain = np.array([3000 * onto_simplex(line / 3000) for line in real + noise])
    assert abs(ours - real).sum() < abs(plain - real).sum()
