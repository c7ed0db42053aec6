from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score

from privdl import (
    AdaBoostClassifier,
    BoostingClassifier,
    BoostingRegressor,
    Budget,
    ExactSite,
    InputError,
    PrivdlError,
    Schema,
    SimulatedSite,
)
from privdl.core.work import Work
from privdl.protocols.boosting import AdaBoost, Boosting
from privdl.queries import Add, Column, Constant, Counts, Multiply, Value
from privdl.queries.plan import PlanRequest

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=12_000),
        "cost": RNG.lognormal(3, 1, 12_000),
        "g": RNG.integers(0, 4, 12_000),
    }
)
TRUTH = np.sin(2 * ROWS.x) + np.log(ROWS.cost) - 3.5 + (ROWS.g == 2)
ROWS["y"] = (RNG.logistic(size=12_000) < TRUTH).astype(int)
COLUMNS = {
    "x": {"range": [-5, 5]},
    "cost": {"range": [0, 1000]},
    "g": {"categories": [0, 1, 2, 3]},
    "y": {"categories": [0, 1]},
}


def fitted(estimator, rows=ROWS, **columns):
    schema = Schema.of(COLUMNS | columns, "y")
    return estimator.fit(SimulatedSite(rows, schema, Budget(1e4, 1e-6), seed=0))


def error(estimator, rows=ROWS):
    """The mean distance from the true probability."""
    return np.mean(abs(estimator.predict_proba(rows)[:, 1] - expit(TRUTH)))


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_probabilities_approach_the_truth_as_epsilon_grows(delta):
    errors = [error(fitted(BoostingClassifier(epsilon=e, delta=delta))) for e in (0.03, 0.5, 5000)]
    assert errors[0] > errors[1] > errors[2] and errors[1] < 0.06 and errors[2] < 0.03


def test_wide_ranges_and_copied_columns_cost_little():
    rows = ROWS.assign(a=ROWS.cost, b=ROWS.cost)
    wide = {name: {"range": [-1e6, 1e6]} for name in ("x", "cost", "a", "b")}
    assert error(fitted(BoostingClassifier(epsilon=4, delta=1e-6), rows, **wide), rows) < 0.04


def test_a_rare_class_keeps_its_rate():
    rows = ROWS.assign(y=(np.random.default_rng(1).logistic(size=len(ROWS)) < TRUTH - 4.5) * 1)
    schema = Schema.of(COLUMNS, "y")
    sites = (SimulatedSite(rows, schema, Budget(1, 1e-6), seed=i) for i in range(6))
    rates = [Boosting().fit(site, 0.6, 1e-6).predict_proba(rows)[:, 1].mean() for site in sites]
    assert np.mean(rates) == pytest.approx(rows.y.mean(), rel=0.25)  # One fit's sd is 20%.


def test_a_strong_effect_on_a_rare_class_is_never_taken_for_noise():
    rows = ROWS.assign(y=(np.random.default_rng(1).logistic(size=len(ROWS)) < 3 * ROWS.x - 6.5) * 1)
    schema, constant = Schema.of(COLUMNS, "y"), log_loss(rows.y, np.full(len(rows), rows.y.mean()))
    for seed in range(6):
        model = Boosting().fit(SimulatedSite(rows, schema, Budget(1), seed=seed), 0.7)
        assert log_loss(rows.y, model.predict_proba(rows)) < 0.7 * constant


def test_pairs_of_nearly_equal_columns_do_not_overshoot():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({name: ROWS.x + rng.normal(0, 0.1, len(ROWS)) for name in "abcde"})
    rows["w"] = rng.normal(size=len(rows))
    columns = dict.fromkeys(rows, COLUMNS["x"]) | {"y": {"range": [-30, 30]}}
    rows["y"] = (ROWS.x + 1) * (rows.w + 1)
    site = SimulatedSite(rows, Schema.of(columns, "y"), Budget(4, 1e-6), seed=0)
    assert BoostingRegressor(epsilon=4, delta=1e-6).fit(site).score(rows, rows.y) > 0.93


def test_sites_may_differ_in_size_labels_and_budget():
    schema = Schema.of(COLUMNS, "y")
    parts = ROWS[ROWS.y == 1], ROWS[ROWS.y == 0][:500], ROWS[ROWS.y == 0][500:], ROWS[:0]
    sites = [SimulatedSite(p, schema, Budget(4), seed=i) for i, p in enumerate(parts)]
    assert error(BoostingClassifier(epsilon=[1, 2, 3, 4]).fit(sites)) < 0.06
    assert [site.ledger.spent()[0] for site in sites] == [1, 2, 3, 4]


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_three_classes(delta):
    scores = np.column_stack([TRUTH, -TRUTH, 2.0 * (ROWS.g == 1)])
    rows = ROWS.assign(y=(scores + np.random.default_rng(1).gumbel(size=scores.shape)).argmax(1))
    model = fitted(BoostingClassifier(epsilon=2, delta=delta), rows, y={"categories": [0, 1, 2]})
    assert model.score(rows, rows.y) > np.mean(scores.argmax(1) == rows.y) - 0.025
    assert np.allclose(
        model.predict_proba(rows).mean(0), np.bincount(rows.y) / len(rows), atol=0.03
    )


@pytest.mark.parametrize("bounds", [[400, 600], [0, 1e6]])
@pytest.mark.parametrize("delta", [0, 1e-6])
def test_a_numeric_target(bounds, delta):
    rows = ROWS.assign(y=500 + 10 * TRUTH + np.random.default_rng(1).normal(0, 10, len(ROWS)))
    model = fitted(BoostingRegressor(epsilon=2, delta=delta), rows, y={"range": bounds})
    assert np.sqrt(np.mean((model.predict(rows) - 500 - 10 * TRUTH) ** 2)) < 4


def test_a_skewed_target_in_a_wide_range_beats_its_mean_at_a_small_epsilon():
    rows = ROWS.assign(y=np.exp(3 + TRUTH / 2))
    model = fitted(BoostingRegressor(epsilon=0.1), rows, y={"range": [0, 2000]})
    assert model.score(rows, rows.y) > 0.4


@pytest.mark.parametrize(("epsilon", "part"), [(0.08, 0.2), (0.3, 0.05), (20, 0.001)])
def test_a_target_of_zeros_and_a_thin_tail_keeps_its_mean(epsilon, part):
    rng = np.random.default_rng(1)
    rows = ROWS.assign(y=rng.uniform(0, 100, len(ROWS)) * (rng.random(len(ROWS)) < part))
    model = fitted(BoostingRegressor(epsilon=epsilon), rows, y={"range": [0, 100]})
    assert abs(model.predict(rows).mean() - rows.y.mean()) < 0.2 * rows.y.std()
    assert model.predict(rows).mean() > 0.1 * rows.y.mean()


def test_a_target_whose_spread_the_noise_hides_gets_no_made_up_effects():
    costs = np.random.default_rng(1).lognormal(3, 1.5, 4000)
    rows = ROWS[:4000].assign(y=costs * (np.arange(4000) % 4 == 0))
    schema = Schema.of(COLUMNS | {"y": {"range": [0, 40_000]}}, "y")
    for seed in range(6):
        model = Boosting().fit(SimulatedSite(rows, schema, Budget(1), seed=seed), 0.15)
        assert np.std(model.predict(rows)) < 0.3 * rows.y.std()


def test_columns_that_say_nothing_get_small_shapes():
    idle = pd.DataFrame(np.random.default_rng(1).integers(0, 5, (len(ROWS), 60))).add_prefix("z")
    columns = {name: {"categories": [*range(5)]} for name in idle}
    model = fitted(BoostingClassifier(epsilon=0.5, delta=1e-6), ROWS.join(idle), **columns)
    shapes = model.model_.hypothesis.details["shapes"]
    sizes = {name: (np.square(s["effects"]) @ s["mass"]).item() for name, s in shapes.items()}
    assert sum(sizes[name] for name in idle) < 0.08 * sum(sizes.values())


def test_a_thousand_categories():
    codes = np.random.default_rng(1).integers(0, 1000, len(ROWS))
    rows = ROWS.assign(g=codes, y=codes % 2)
    model = fitted(
        BoostingClassifier(epsilon=4, delta=1e-6), rows, g={"categories": [*range(1000)]}
    )
    assert model.score(rows, rows.y) > 0.97


@pytest.mark.parametrize("size", [0, 1, 500])
@pytest.mark.parametrize("target", [{"range": [0, 9]}, {"categories": [0, 1, 2]}])
def test_constant_and_missing_columns_give_a_finite_model(size, target):
    rows, schema = (
        ROWS[:size].assign(x=np.nan, cost=7, y=1),
        Schema.of(COLUMNS | {"y": target}, "y"),
    )
    kind = BoostingRegressor if "range" in target else BoostingClassifier
    assert np.isfinite(fitted(kind(epsilon=0.01), rows, y=target).predict(ROWS[:9])).all()
    exact = kind(epsilon=1).fit(ExactSite(rows, schema)).predict(rows)
    assert size < 500 or np.allclose(exact, 1, atol=0.01)


def test_shapes_are_plotted_with_names_as_plain_text(tmp_path):
    rows = ROWS.assign(**{r"$\bad$": ROWS.g.map({0: r"$\no$", 1: "b"})})
    model = fitted(
        BoostingClassifier(epsilon=4), rows, **{r"$\bad$": {"categories": [r"$\no$", "b"]}}
    )
    figure = model.plot_shapes()
    figure.savefig(tmp_path / "shapes.svg")
    assert [axes.get_title() for axes in figure.axes[:2]] == ["cost", "x"]
    with pytest.raises(InputError, match="no shape"):
        model.plot_shapes(["y"])


def test_adaboost_improves_on_one_stump():
    one, many = (fitted(AdaBoostClassifier(epsilon=4, delta=1e-6, rounds=r)) for r in (1, None))
    assert error(many) < 0.07 < error(one)


def test_adaboost_takes_a_weak_learner_and_holds_it_to_its_share():
    def slope(rows):
        line = Multiply((Add((Column("cost"), Constant(-30))), Constant(0.01)))
        sign = np.sign(rows.correlations([Value(line)]).values[0])
        return Multiply((line, Constant(sign)))

    model = fitted(clone(AdaBoostClassifier(epsilon=4, rounds=3, weak_learner=slope)))
    assert roc_auc_score(ROWS.y, model.predict_proba(ROWS)[:, 1]) > 0.7
    assert model.model_.hypothesis.columns == ["cost"]
    assert model.model_.settings == {"rounds": 3, "weak_learner": "slope"}
    with pytest.raises(PrivdlError, match="is left"):
        fitted(AdaBoostClassifier(epsilon=4, weak_learner=lambda rows: [slope(rows), slope(rows)]))


@pytest.mark.parametrize("target", ["ill", "ward", "change"])
def test_the_table_of_shapes_lists_each_cell_of_each_feature(frame, schema, target):
    schema = Schema.of(schema.columns, target)
    model = Boosting(interactions=False).fit(ExactSite(frame, schema), 1)
    table = model.to_frame().set_index("column")
    assert set(table.index) == set(schema.features)
    assert table.loc["sex", "cell"].tolist() == ["Female", "Male", None]
    assert table.loc["age", "share"].sum() == pytest.approx(1, abs=1e-3)  # Each is rounded.
    if target == "ill":
        ages = table.loc["age"].dropna()
        assert np.corrcoef(ages.cell.astype(float), ages.effect)[0, 1] > 0.9


def test_whole_number_categories_are_listed_as_they_are():
    table = fitted(BoostingClassifier(epsilon=1)).model_.to_frame().set_index("column")
    assert [*map(repr, table.loc["g", "cell"])] == ["0", "1", "2", "3", "None"]


CROSSED = TRUTH + 1.5 * np.sign(ROWS.x) * np.where(ROWS.g % 2, 1, -1)  # Neither shape shows it.


@pytest.mark.parametrize(("epsilon", "delta"), [(4, 0), (1, 1e-6)])
@pytest.mark.parametrize("target", [{"range": [-20, 20]}, {"categories": [0, 1]}])
def test_a_pair_is_found_unless_interactions_are_off(epsilon, delta, target):
    noisy = CROSSED + np.random.default_rng(1).logistic(size=len(ROWS))
    kind, y = (BoostingRegressor, noisy) if "range" in target else (BoostingClassifier, noisy > 0)
    paired, additive = (
        fitted(kind(epsilon=epsilon, delta=delta, interactions=on), ROWS.assign(y=y), y=target)
        for on in (True, False)
    )
    assert set(paired.pairs_[0]) == {"x", "g"} and additive.pairs_ == []
    assert paired.score(ROWS, y) > additive.score(ROWS, y) + 0.05


def test_the_listed_effects_add_up_to_the_prediction_and_are_drawn(tmp_path):
    rows = ROWS.assign(y=CROSSED)
    model = fitted(BoostingRegressor(epsilon=8, delta=1e-6), rows, y={"range": [-20, 20]})
    table, some = model.model_.to_frame(), rows[:40]

    def place(cells, name, value):
        """Of the cells that one column has in an effect, the one that holds `value`."""
        if name == "g":
            return next(c for c in cells if c == value or (isinstance(c, tuple) and value in c))
        return max(start for start in cells if start is not None and start <= value)

    totals = np.zeros(len(some))
    for name, lines in table.groupby("column"):
        names = name.split(" × ")
        cells = [cell if names[1:] else (cell,) for cell in lines.cell]
        sides = list(zip(names, zip(*cells, strict=True), strict=True))
        for i, row in enumerate(some.to_dict("records")):
            cell = tuple(place(side, column, row[column]) for column, side in sides)
            totals[i] += lines.effect.iloc[cells.index(cell)]
    assert np.ptp(model.predict(some) - totals) < 1e-9
    figure = model.plot_pairs([("g", "x")])
    figure.savefig(tmp_path / "pairs.svg")
    assert {figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()} == {"g", "x"}
    with pytest.raises(InputError, match="no pair"):
        model.plot_pairs([("g", "y")])


def test_ordered_classes_share_one_softmax():
    """One against the rest, the middle class is not additive."""
    steep = 3 * TRUTH + np.random.default_rng(1).logistic(size=len(ROWS))
    rows = ROWS.assign(y=np.digitize(steep, [-3, 1]))
    site = ExactSite(rows, Schema.of(COLUMNS | {"y": {"categories": [0, 1, 2]}}, "y"))
    apart = replace(Boosting().tuning, most_joint=0)
    joint, each = (
        log_loss(rows.y, protocol.fit(site, 1, 1e-6).predict_proba(rows))
        for protocol in (Boosting(interactions=False), Boosting(interactions=False, tuning=apart))
    )
    assert joint < 0.9 * each


@pytest.mark.parametrize(("epsilon", "delta"), [(0.03, 0), (0.2, 0), (0.03, 1e-6)])
def test_columns_of_noise_leave_the_base_rate_and_say_so(epsilon, delta):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.integers(0, 5, (5000, 20))).add_prefix("z")
    columns = {name: {"categories": [*range(5)]} for name in rows} | {"y": COLUMNS["y"]}
    rows["y"], schema = rng.random(5000) < 0.1, Schema.of(columns, "y")
    sites = (SimulatedSite(rows, schema, Budget(1, 1e-6), seed=seed) for seed in range(8))
    models = [Boosting().fit(site, epsilon, delta) for site in sites]
    losses = [log_loss(rows.y, model.predict_proba(rows)) for model in models]
    # The rival is a constant from one count of the classes, with the same budget and noise.
    site = SimulatedSite(rows, schema, Budget(1, 1e-6), seed=0)
    plan = PlanRequest.of(site, epsilon, delta, steps=Boosting().steps(schema)).reserve()
    counts = np.bincount(rows.y) + plan.sd(Counts(), 1) * rng.normal(size=(2000, 2))
    rates = counts.clip(min=1) / counts.clip(min=1).sum(axis=1, keepdims=True)
    assert np.mean(losses) < 1.03 * -(np.log(rates) @ np.bincount(rows.y)).mean() / len(rows)
    assert sum("Little was learned" in str(model) for model in models) >= 5
    assert "Little" not in str(fitted(BoostingClassifier(epsilon=1)).model_)


def asked(protocol, rows, columns):
    """The model, and every query of its fit."""
    site, queries = ExactSite(rows, Schema.of(columns, "y")), []
    ask = site.ask
    site.ask = lambda *terms: (queries.append(terms[2]), ask(*terms))[1]
    return protocol.fit(site, 1, 1e-6), queries


@pytest.mark.parametrize("classes", [0, 2, 4, 9])
def test_no_query_passes_the_stated_work_when_every_pair_matters(classes):
    bits = pd.DataFrame(np.random.default_rng(1).integers(0, 6, (3000, 7))).add_prefix("z")
    y = np.square((bits - 2.5).sum(axis=1)).rank(method="first") * (classes or 9) // 3001
    columns = {name: {"categories": [*range(6)]} for name in bits}
    columns["y"] = {"categories": [*range(classes)]} if classes else {"range": [0, 9]}
    tuning = replace(Boosting().tuning, most_rounds=2, tables=2, most_pairs=5)
    model, queries = asked(protocol := Boosting(tuning=tuning), bits.assign(y=y), columns)
    most = protocol.work(model.table)
    assert len(model.hypothesis.details["pairs"]) == 5
    assert all(Work.of(query, model.table) | most == most for query in queries)


def test_adaboost_counts_a_very_wide_column_once():
    codes = np.random.default_rng(1).integers(0, 1000, len(ROWS))
    rows, columns = (
        ROWS.assign(g=codes, y=codes % 2),
        COLUMNS | {"g": {"categories": [*range(1000)]}},
    )
    model, queries = asked(protocol := AdaBoost(rounds=5), rows, columns)
    works, most = [Work.of(query, model.table) for query in queries], protocol.work(model.table)
    assert sum(work.numbers > 1000 for work in works) == 1
    assert all(work | most == most for work in works) and (model.predict(rows) == rows.y).all()
