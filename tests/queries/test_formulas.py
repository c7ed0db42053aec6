import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from privdl import Budget, CoxRegression, ExactSite, InputError, LinearRegression, Schema, Site
from privdl.queries.formulas import parse_formula

SCHEMA = Schema.of(
    {
        "y": {"range": [-50, 50]},
        "x": {"range": [0, 10]},
        "dose (mg)": {"range": [1, 9]},
        "lambda": {"range": [-4, 4]},
        "g": {"categories": ["a", "b^2", "c"]},
        "stage": {"categories": [1, 2]},
        "big": {"threshold": "y", "above": 1},
    }
)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "x": rng.integers(1, 11, 300),
            "dose (mg)": rng.uniform(1, 9, 300),
            "lambda": rng.uniform(-4, 4, 300),
            "g": rng.choice(["a", "b^2", "c", None], 300),
            "stage": rng.integers(1, 3, 300),
        }
    )
    return rows.assign(y=rng.normal(rows.x / 3 + rows.stage), x=rows.x.mask(rows.index < 9))


def summary(formula, rows):
    return LinearRegression(formula=formula, epsilon=1).fit(ExactSite(rows, SCHEMA)).summary()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y ~ g * stage + x:g", "y ~ g * C(stage) + x:g"),
        ("y ~ g:stage", "y ~ g:C(stage)"),
        ("y ~ 0 + g + stage", "y ~ 0 + g + C(stage)"),
        ("y ~ stage / x", "y ~ C(stage) / x"),
        ("y ~ (x + g + stage)^2", "y ~ (x + g + C(stage))**2"),
        ("y ~ C(g, ref='b^2') + I(stage)", "y ~ C(g, Treatment('b^2')) + stage"),
        ("y ~ log2(x) + I(x^2 - x) + lambda", "y ~ np.log2(x) + I(x**2 - x) + Q('lambda')"),
        ("y ~ sqrt(`dose (mg)`) + I(stage == 2)", "y ~ np.sqrt(Q('dose (mg)')) + I(stage == 2)"),
        ("y ~ cut(x, [3, 7])", "y ~ pd.cut(x, [0, 3, 7, 11], right=False)"),
        ("y ~ cut(x, c(0, 3, Inf), right=TRUE)", "y ~ pd.cut(x, [0, 3, 11])"),
        ("log(x) ~ y + offset(2 * y) + offset(stage)", "I(np.log(x) - 2 * y - stage) ~ y"),
        ("I(y - x) ~ x", "I(y - x) ~ x"),
        ("y ~ . - lambda - `dose (mg)`", "y ~ x + g + C(stage)"),
        ("y ~ g * log(x) - log( x ):g", "y ~ g + np.log(x)"),
        ("y ~ I(" + " + ".join(["x - stage"] * 30) + ")", "y ~ I(30 * (x - stage))"),
        ("y ~ 1", "y ~ 1"),
    ],
)
def test_a_formula_gives_statsmodels_coefficients(ours, theirs, rows):
    peer = smf.ols(theirs, rows).fit(cov_type="HC0")
    found, order = summary(ours, rows).sort_values("coef"), peer.params.sort_values().index
    assert found.coef.to_numpy() == pytest.approx(peer.params[order], rel=1e-6)
    assert found.se.to_numpy() == pytest.approx(peer.bse[order], rel=1e-6)


def test_terms_are_named_for_their_levels(rows):
    found = summary("y ~ C(stage, ref=2) * x + cut(x, [3, 7]) + log(`dose (mg)`)", rows)
    names = "Intercept", "stage[1]", "x", "x[3 to <7]", "x[>=7]", "log(dose (mg))", "stage[1]:x"
    assert tuple(found.index) == names


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "outcome ~ terms"),
        ("y ~ x +", "Cannot read"),
        ("y ~ x | g", "Cannot read"),
        ("y ~ 2:x", "constant"),
        ("y ~ age", "no column"),
        ("y ~ . - age", "no column"),
        ("y ~ y + x", "both sides"),
        ("y ~ big", "both sides"),
        ("y + x ~ g", "one outcome"),
        ("y ~ C(x)", "cut points"),
        ("y ~ C(g, ref='z')", "no (level|category)"),
        ("y ~ C(g, base='a')", "takes x, ref"),
        ("y ~ log(g)", "holds categories"),
        ("y ~ log(x, 2)", "Cannot read"),
        ("y ~ I(1 / x)", "no bound"),
        ("y ~ cut(x, 3)", "rising cut points"),
        ("y ~ cut(x, [20])", "inside the range"),
        ("y ~ I(x > 10)", "one side"),
        ("y ~ x:offset(stage)", "Cannot read"),
        ("y ~ site", "two sites"),
        ("y ~ 0", "no term"),
        ("y ~ g + log(x) - log(X)", "no such term"),
        ("y ~ x - offset(stage)", "no such term"),
        ("y ~ " + "abs(" * 30 + "x" + ")" * 30, "nested"),
        ("y ~ x # + g", "stray"),
        ("y ~ (x + g + stage)^99", "too many"),
        ("y ~ " + "I(" * 900 + "x" + ")" * 900, "nested|Cannot read"),
        ("y ~ I(" + "(" * 12 + "x" + "^4)" * 12 + ")", "parts"),
        ("Surv(x, big) ~ g", "CoxRegression"),
    ],
)
def test_a_formula_that_cannot_be_honoured_is_refused_free(formula, message, rows):
    site = Site(rows[:5], SCHEMA, Budget(1))
    with pytest.raises(InputError, match=message):
        LinearRegression(formula=formula, epsilon=1).fit(site)
    assert site.ledger.spent() == (0, 0)


@pytest.mark.parametrize(
    "form", ["y ~ {}", "{} ~ x", "y ~ I({})", "y ~ {{{}}}", "y ~ C(g, ref={})", "y ~ cut(x, [{}])"]
)
def test_no_text_in_a_formula_is_run(form, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(InputError):
        parse_formula(form.format(code), SCHEMA)
    assert not list(tmp_path.iterdir())


def test_any_text_gives_a_formula_or_a_refusal():
    names = ["x", "g", "stage", "log(", "I(", "C(", "cut(", "'a'", "==", "%in%"]
    words = [*names, *"y.012++-*:/^())[],>~{"]
    rng, read = np.random.default_rng(0), 0
    for _ in range(1500):
        try:
            parse_formula("y ~ " + " ".join(rng.choice(words, rng.integers(1, 7))), SCHEMA)
            read += 1
        except InputError:
            pass
    assert read > 20


@pytest.mark.parametrize(
    ("event", "other"), [(1, 0), ("Dead", "Alive"), ("relapse", "censored"), ("Yes", "No")]
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_event_is_the_same_in_either_order_of_the_categories(event, other, order):
    status = {"categories": [event, other][::order]}
    schema = Schema.of({"t": {"range": [0, 9]}, "x": {"range": [0, 9]}, "status": status})
    outcome = parse_formula("Surv(t, status) ~ x", schema).outcome
    assert outcome.levels[outcome.reference] == str(other)


def test_a_named_reference_says_which_rows_are_censored():
    outcome = parse_formula("Surv(x, C(stage, ref=2)) ~ g", SCHEMA).outcome
    assert outcome.levels[outcome.reference] == "2"


@pytest.mark.parametrize(
    ("kind", "form"),
    [(LinearRegression, "y ~ g * {}"), (CoxRegression, "Surv(x, big) ~ g * {0} + offset({0})")],
)
def test_the_deepest_formula_that_is_taken_can_be_fitted(kind, form, rows):
    site, inner = Site(rows, SCHEMA, Budget(1000, 1e-6)), "stage"
    with pytest.raises(InputError, match="nested"):
        while parse_formula(form.format(f"abs({inner})"), SCHEMA):
            inner = f"abs({inner})"
    assert len(kind(formula=form.format(inner), epsilon=1000, delta=1e-6).fit(site).summary()) > 4


def test_a_status_coded_1_and_2_must_name_its_event():
    with pytest.raises(InputError, match="stage == 2"):
        parse_formula("Surv(x, stage) ~ g", SCHEMA)
    assert parse_formula("Surv(x, stage == 2) ~ g", SCHEMA).outcome.levels == ("False", "True")
