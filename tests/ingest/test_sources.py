"""One table means the same from every kind of file and frame, whatever the columns' types."""

import datetime as dt
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privdl import ExactSite, InputError, Schema
from privdl.core.rows import PERSON
from privdl.ingest.intake import read
from privdl.ingest.parsing import CellCounts, parse
from privdl.ingest.people import IdHasher

NAN = np.nan
SCHEMA = Schema.of(
    {
        "dose": {"range": [0, 50], "missing": [99.9]},
        "grade": {"categories": [1, 2, 3], "recode": {"4": 3}},
        "ward": {"categories": ["north", "007", "Süd"], "recode": {"N": "north"}},
        "smoker": {"range": [0, 1]},
        "seen": {"range": ["2020-01-01", "2030-01-01"]},
    }
)
# For each column: its values with what each means, and the Arrow types that can hold them.
DAY = dt.datetime(2024, 2, 1)
COLUMNS = {
    "dose": ({0.7: 0.7, 99.9: NAN, 60.5: 50, -1.0: 0}, ["float32", "float64", "string"]),
    "grade": (
        {1: 0, 3: 2, 4: 2, 9: 3},
        ["int8", "uint64", "float32", "string", pa.decimal128(38, 10)],
    ),
    "ward": (
        {"north": 0, "N": 0, "007": 1, "süd": 2, "east": 3},
        ["string", "binary", pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
    ),
    "smoker": ({True: 1, False: 0}, ["bool", "int64", "string"]),
    "seen": (
        {DAY: 19754, DAY.replace(year=2019): 18262},
        ["date32", "timestamp[ns]", "string", pa.timestamp("us", "Asia/Tokyo")],
    ),
}
BLANK = {"grade": 3, "ward": 3}


def typed(values, kind):
    if getattr(kind, "tz", None):
        return pa.compute.assume_timezone(pa.array(values, pa.timestamp("us")), kind.tz)
    return (
        pa.array(values).cast(kind)
        if any(v is not None for v in values)
        else pa.nulls(len(values), kind)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@settings(max_examples=25, deadline=None)
@given(st.data(), st.integers(1, 6))
def test_one_table_reads_the_same_from_every_source(folder, data, size):
    cells = {
        name: data.draw(st.lists(st.sampled_from([None, *meanings]), min_size=size, max_size=size))
        for name, (meanings, _) in COLUMNS.items()
    }
    kinds = {name: data.draw(st.sampled_from(types)) for name, (_, types) in COLUMNS.items()}
    cells["who"] = list(range(7, 7 + size))
    kinds["who"] = data.draw(st.sampled_from(["int64", "float64", "string", pa.decimal128(38, 10)]))
    table = pa.table({name: typed(values, kinds[name]) for name, values in cells.items()})
    pa.parquet.write_table(table, folder / "t.parq")
    pa.feather.write_feather(table, folder / "t.feather")
    pd.DataFrame(cells).to_csv(folder / "t.csv", index=False)
    book = openpyxl.Workbook()
    for row in (list(cells), *zip(*cells.values(), strict=True)):
        book.active.append(row)
    book.save(folder / "t.xlsx")
    frames = [
        table,
        table.to_pandas(),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame(table),
    ]
    first = read(cells, SCHEMA, person="who")[0]
    for name, (meanings, _) in COLUMNS.items():
        expected = [meanings.get(cell, BLANK.get(name, NAN)) for cell in cells[name]]
        np.testing.assert_array_equal(first.columns[name], expected)
    for source in (*frames, *folder.iterdir()):
        parsed = read(source, SCHEMA, person="who")[0]
        np.testing.assert_equal(parsed.columns, first.columns)
        assert parsed.tallies == first.tallies


def column(cells, **spec):
    parsed = parse({"x": cells}, Schema.of({"x": spec}))
    return parsed.columns["x"].tolist(), parsed.tallies["x"]


@pytest.mark.parametrize("kind", [np.float32, np.float16, "Float32", "category"])
def test_a_narrow_float_is_read_by_its_digits(kind):
    cells = pd.Series([0.7, 99.9], dtype=np.float32).astype(kind)
    np.testing.assert_equal(column(cells, range=[0, 100], missing=[99.9])[0], [0.7, NAN])
    assert column(cells, categories=[99.9, 0.7])[0] == [1, 0]


@pytest.mark.parametrize(
    "cells", [["inf", "-1e999"], np.array([np.inf, -np.inf]), [10**400, Decimal("inf")]]
)
def test_infinity_is_unknown(cells):
    assert column(cells, range=[0, 1])[1] == CellCounts(0, 0, 2)


def test_long_codes_stay_apart():
    codes = [2**53, 2**53 + 1]
    texts = [f"{codes[0]}", f"{codes[1]}.0", ""]
    for cells in ([*codes, None], pa.array([*codes, None]), pd.array([*codes, None]), texts):
        assert column(cells, categories=codes)[0] == [0, 1, 2]
    with pytest.raises(InputError, match="lost its last digits"):
        column(pd.Series([*codes, None]), categories=codes)


def test_a_time_zone_does_not_move_a_date():
    stamps = pd.Series(pd.to_datetime(["2024-01-31"])).dt.tz_localize("Europe/Berlin")
    for cells in (stamps, list(stamps), ["2024-01-31T00:00:00+01:00"], ["31 Jan 2024 11:30 PM"]):
        assert column(cells, categories=["2024-01-30", "2024-01-31"])[0] == [1]
        assert column(cells, range=["2024-01-01", "2025-01-01"])[0] == [19753]


def test_what_pandas_made_of_a_column_cannot_change_its_meaning():
    with pytest.raises(InputError, match=r"'007'.*dtype=str"):
        column(pd.Series([7, 7]), categories=["007", "A1"])
    for texts in (["07", "7.0", "7"], [7, 7.0, 7]):
        assert column(texts, categories=["7", "A1"])[0] == [0, 0, 0]
    assert column(pd.cut([1, 15], [0, 10, 20]), categories=["(10, 20]", "(0, 10]"])[0] == [1, 0]


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt"])
def test_the_files_of_statistical_packages(tmp_path, suffix):
    frame = pd.DataFrame(
        {"dose": [0.7, 99.9, NAN], "grade": [1.0, 4, NAN], "ward": ["007", "N", ""], "smoker": 1.0}
    ).assign(seen=[DAY.date(), None, DAY.date()])
    writer = {
        "dta": pyreadstat.write_dta,
        "sav": pyreadstat.write_sav,
        "xpt": pyreadstat.write_xport,
    }
    writer[suffix](frame, str(path := tmp_path / f"t.{suffix}"))
    np.testing.assert_equal(read(path, SCHEMA)[0].columns, read(frame, SCHEMA)[0].columns)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        read(path, SCHEMA)


def test_stata_floats_and_value_labels(tmp_path):
    frame = pd.DataFrame({"dose": np.float32([0.7, 9]), "sex": np.int8([1, 2])})
    labels = {"sex": {1: "male", 2: "female"}}
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, value_labels=labels)
    for categories in (["female", "male"], [2, 1]):
        schema = Schema.of({"dose": {"range": [0, 10]}, "sex": {"categories": categories}})
        np.testing.assert_equal(read(path, schema)[0].columns, {"dose": [0.7, 9], "sex": [1, 0]})
    with pytest.raises(InputError, match="two different"):
        read(path, Schema.of({"sex": {"categories": [1, "male"]}}))


def keys(cells):
    schema = Schema.of({"x": {"range": [0, 1]}})
    return (
        read({"x": [0] * len(cells), "id": cells}, schema, person="id")[0].columns[PERSON].tolist()
    )


def test_an_id_is_one_person_whatever_its_type():
    ways = [7, 7.0, "7", b"7", Decimal("7.0000000000"), " 7.00", np.uint8(7)]
    assert len(set(keys(ways))) == 1
    assert keys(pa.array([7]).cast(pa.decimal128(38, 10))) == keys(pa.array([b"7"])) == keys([7])


def test_ids_have_the_keys_that_the_first_release_gave_them():
    assert keys([7, "Ab 1", "x.0", 2.5, None, "NA"]) == [
        10074623910901419963,
        15519498341396502763,
        7260688435985451687,
        15676014077945546501,
        0,
        0,
    ]
    # That release hashed 007 as it was written, and a site that holds such a key keeps it.
    padded = np.array([10665736073854690277], np.uint64)
    hasher = IdHasher().matching([["007"]], padded, append=True)
    assert hasher.keys(["007", 7]).tolist() == padded.tolist() * 2


def test_long_ids_are_exact_or_refused():
    ids = [10**17 + i for i in range(50)] + [None]
    for cells in (ids, pd.array(ids), pa.array(ids), pl.Series(ids)):
        assert len(set(keys(cells))) == 51
    for cells in (pd.Series(ids), ["1.23457E+17"], np.float32([2**24 + 1])):
        with pytest.raises(InputError, match="lost their last digits"):
            keys(cells)


def test_a_column_that_cannot_be_read_is_never_passed_over():
    schema = Schema.of({"stay": {"range": [0, 90]}})
    with pytest.raises(InputError, match=r"'stay'.*durations"):
        ExactSite(pd.DataFrame({"stay": pd.to_timedelta([3, 5], unit="D")}), schema)
    with pytest.warns(UserWarning, match=r"unknown values .* stay \(1\)"):
        ExactSite({"stay": [3, "5 days"]}, schema)
