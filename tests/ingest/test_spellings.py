"""Dates, recodes and percentages, and the help in writing them."""

import datetime as dt
import pickle
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privdl
from privdl import InputError, Schema
from privdl.ingest.advice import draft, recode_line, recodes
from privdl.ingest.parsing import parse

DATES = {"range": [dt.date(1969, 1, 1), dt.date(2030, 1, 1)]}


def column(cells, **spec):
    return parse({"x": cells}, Schema.of({"x": spec})).columns["x"].tolist()


@given(st.dates(*DATES["range"]), st.sampled_from(["%d/%m/%Y", "%m-%d-%y", "%d%m%Y", "%d%b%Y"]))
def test_a_date_is_read_in_its_format_and_as_iso(day, form):
    cells = [day.strftime(form), day.strftime(form + " 13:05"), day.isoformat(), day]
    assert column(cells, **DATES, format=form) == [(day - dt.date(1970, 1, 1)).days] * 4


def test_a_date_is_never_guessed():
    with pytest.raises(InputError, match="format = "):
        column(["01/02/2024"], **DATES)
    with pytest.raises(InputError, match="count days"):
        column([45322.0], **DATES)
    unknown = ["02/13/2024", "2024-02", "2024", "31/01/24"]
    assert np.isnan(column(unknown, **DATES, format="%d/%m/%Y")).all()
    assert np.isnan(column(["31/12/9999", 0], **DATES, missing=["9999-12-31", 0])).all()
    assert column([19700103, 19700103.0, "1970-01-01"], **DATES, missing=[0]) == [2, 2, 0]


def test_days_between_two_dates():
    schema = Schema.of({"a": DATES, "b": DATES, "stay": {"days_between": ["a", "b"]}})
    rows = {"a": ["2024-02-28 23:00", "2024-01-02", ""], "b": ["2024-03-01"] + ["2024-01-01"] * 2}
    np.testing.assert_equal(parse(rows, schema).columns["stay"], [2, -1, np.nan])
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


def test_a_recode_is_applied_once_to_any_spelling_of_its_cell():
    swap = {"1": 2, "2": 1, "n/k": ""}
    assert column([1, "2.0", 1.0, "N/K"], categories=[1, 2], recode=swap) == [1, 0, 1, 2]
    assert column(["y", "Y.", "no"], categories=["no", "yes"], recode={"Y": "yes"}) == [1, 1, 0]
    limits = {"<5": 2.5, "2.5": 3, "888": 0}
    assert column(["<5", "< 5", "2.5", 888], range=[0, 9], recode=limits) == [2.5, 2.5, 3, 0]
    assert column(np.array([888, 4]), range=[0, 9], recode=limits) == [0, 4]


def test_percentages():
    assert column(["0.7%", "25 %", 0.5], range=[0, 100], percent=True) == [0.7, 25, 0.5]
    assert column(["0.7%", "25 %", 0.5], range=[0, 1], percent="fraction") == [0.007, 0.25, 0.5]


@pytest.mark.parametrize(
    "spec",
    [
        {"categories": ["a"], "recode": {"x": "b"}},
        {"range": [0, 1], "recode": {"x": 2}},
        {"range": [0, 1], "format": "%d/%m/%Y"},
        DATES | {"format": "dd/mm/yyyy"},
        DATES | {"percent": True},
        {"range": ["2020-01-01", 5]},
        {"days_between": ["day", "n"]},
        {"log": "day"},
        {"threshold": "n", "above": 0, "recode": {"x": 1}},
    ],
)
def test_a_key_that_cannot_apply_is_refused(spec):
    with pytest.raises(InputError, match="x"):
        Schema.of({"day": DATES, "n": {"range": [0, 1]}, "x": spec})


def test_a_draft_has_every_heading_and_is_refused_until_filled_in():
    text = draft(["Patient ID", "age", 'a "b".\nc', "", "Größe"])
    assert tomllib.loads(text) == {"columns": {"age": {}, 'a "b".\nc': {}, "Größe": {}}}
    with pytest.raises(InputError, match="give `range"):
        Schema.of(tomllib.loads(text)["columns"])


def test_suggested_recodes_fix_their_cells_and_do_not_guess():
    spec = {"categories": ["yes", "no", "north", "south", "C50"]}
    found = recodes(Schema.of({"x": spec})["x"], ["Y", "N", "suoth", "nor", "C51", "C 50", "east"])
    assert found == {"Y": "yes", "N": "no", "suoth": "south", "nor": "north", "C 50": "C50"}
    assert column(list(found), **spec, **tomllib.loads(recode_line(found))) == [0, 1, 3, 2, 4]


def test_an_estimator_applies_its_recodes_and_its_model_does_not_hold_them():
    sex = {"categories": ["f", "m"], "recode": {"Woman": "f", "Man": "m"}}
    schema = Schema.of({"sex": sex, "y": {"categories": [0, 1]}}, "y")
    X, y = pd.DataFrame({"sex": ["Woman", "Man"] * 200}), [0, 1] * 200
    ledger = privdl.Ledger.new(privdl.Budget(10))
    fitted = privdl.BoostingClassifier(epsilon=10, schema=schema, ledger=ledger).fit(X, y)
    assert fitted.predict(X).tolist() == fitted.model_.predict(X, schema).tolist() == y
    assert b"Woman" not in pickle.dumps(fitted.model_)


def test_a_model_uses_its_sites_recodes_until_it_leaves_their_process():
    sex = {"categories": ["f", "m"], "recode": {"Woman": "f", "Man": "m"}}
    schema = Schema.of({"sex": sex, "y": {"categories": [0, 1]}}, "y")
    rows = pd.DataFrame({"sex": ["Woman", "Man"] * 200, "y": [0, 1] * 200})
    fitted = privdl.BoostingClassifier(epsilon=1).fit(privdl.ExactSite(rows, schema))
    assert fitted.predict(rows).tolist() == rows.y.tolist()
    copy = pickle.loads(pickled := pickle.dumps(fitted.model_))
    assert b"Woman" not in pickled and copy == fitted.model_ and not copy.recoded
    with pytest.raises(InputError, match=r"sex \(400, such as 'Woman'"):
        copy.predict(rows)


@pytest.mark.parametrize(
    "keys, public",
    [
        ({"categories": [0, 1], "recode": {"1": 0, "2": 1}}, True),
        ({"categories": [0, 1], "recode": {"2": 1, "n/k": "", "NA": ""}}, False),
        ({"range": [0, 9], "recode": {"<5": 2}}, False),
        ({"range": ["2020-01-01", "2030-01-01"], "format": "%m.%d.%Y"}, True),
        ({"range": ["2020-01-01", "2030-01-01"], "format": "%m/%d/%Y"}, False),
    ],
)
def test_a_site_names_only_the_columns_whose_valid_cells_it_recodes(keys, public):
    site = privdl.Site({"x": [None]}, Schema.of({"x": keys}), privdl.Budget(1))
    assert site.recoded == ("x",) * public


def test_without_recodes_at_the_sites_an_unknown_cell_is_missing():
    schema = Schema.of({"sex": {"categories": ["f", "m"]}, "y": {"categories": [0, 1]}}, "y")
    site = privdl.ExactSite({"sex": ["f", "m", None] * 99, "y": [0, 1, 1] * 99}, schema)
    model = pickle.loads(pickle.dumps(privdl.BoostingClassifier(epsilon=1).fit(site).model_))
    with pytest.warns(match="unknown values were read as missing"):
        assert model.predict({"sex": ["x"]}) == model.predict({"sex": [None]})
