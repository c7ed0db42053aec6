"""New rows and new columns, on one ledger."""

import shutil
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import privdl
from privdl import Budget, ExampleLevel, InputError, LedgerError, Schema, Site
from privdl.core.rows import PERSON
from privdl.sites import platforms, stored

COLUMNS = {
    "age": {"range": [0, 100]},
    "ill": {"categories": ["no", "yes"], "recode": {"POORLY": "yes"}},
}
SCHEMA = Schema.of(COLUMNS, "ill")
BY_PERSON = ExampleLevel(person="patient_id", max_rows=2)


def month(number, size=100):
    rng = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "patient_id": 10_000 * number + np.arange(size),
            "age": rng.uniform(1, 99, size),
            "ill": rng.choice(["no", "POORLY"], size),
            "bmi": rng.uniform(15, 40, size),
        }
    )


@pytest.fixture(params=["memory", "disk"])
def make(request, tmp_path):
    def site(data, schema=SCHEMA, **terms):
        if request.param == "memory":
            return Site(data, schema, Budget(1e6), **terms)
        return Site.create(tmp_path / "site", data, schema, Budget(1e6), **terms)

    return site


def rows(site):
    columns = {name: np.asarray(cells) for name, cells in site._current()[1].columns.items()}
    return pd.DataFrame(columns).sort_index(axis=1).sort_values("age", ignore_index=True)


def refused(site, cause, *data, **options):
    before = rows(site), site.receipt()
    with pytest.raises(InputError, match=cause):
        site.update(*data, **options)
    assert rows(site).equals(before[0]) and site.receipt() == before[1]


def test_months_add_up_to_the_whole_table(make):
    months = [month(0, 2000), *map(month, range(1, 12))]
    site = make(months[0])
    for each in months[1:]:
        site.update(each, append=True)
    whole = pd.concat(months)
    assert rows(site).equals(rows(Site(whole, SCHEMA, Budget(1))))
    site.pad()
    assert privdl.count(site, epsilon=1e3, where="ill=yes").value == (whole.ill != "no").sum()


def test_an_append_leaves_the_large_segment_alone_and_vouched_for(tmp_path):
    site = Site.create(tmp_path / "site", month(0, 5000), SCHEMA, Budget(1))
    (first,) = (tmp_path / "site").glob("rows-*/0.npy")
    written = first.stat().st_mtime_ns
    for number in range(1, 9):
        site.update(month(number), append=True)
    assert first.stat().st_mtime_ns == written
    assert len(list((tmp_path / "site").glob("rows-*"))) <= 3
    site.backup(tmp_path / "copy")
    assert len(rows(Site.open(tmp_path / "copy"))) == 5800
    first.write_bytes(first.read_bytes()[:-8] + bytes(8))
    with pytest.raises(LedgerError, match="vouches"):
        site.update(month(9, 5000), append=True)  # It would rewrite the damaged rows.


def test_the_cap_covers_old_and_new_rows_together(make):
    months = [month(n).assign(patient_id=np.arange(100) % 70) for n in range(4)]
    site = make(months[0], privacy=BY_PERSON)
    for each in months[1:]:
        before, foreseen = len(rows(site)), site.update(each, append=True, dry_run=True).dropped
        intake = site.update(each.astype({"patient_id": str}), append=True)
        assert foreseen == intake.dropped == before + 100 - len(rows(site)) > 0
    appended = rows(site)
    assert set(appended[PERSON].value_counts()) == {2}
    site.update(pd.concat(months))
    assert rows(site).equals(appended)


def test_what_was_loaded_is_not_appended_again(make, tmp_path):
    first, second = (month(n).drop(columns="patient_id") for n in (0, 1))
    site = make(first)
    site.update(second, append=True)
    second[::-1].to_csv(tmp_path / "again.csv")
    for again in (first, tmp_path / "again.csv"):
        refused(site, "already loaded", again, append=True)
    site.update(second, append=True, confirm=True)
    assert len(rows(site)) == 300


def test_people_do_not_return_where_there_is_no_cap(make):
    site = make(month(0, 1000))
    site.update(month(1), append=True)
    for old in (5, 10_005):
        back = month(2).replace({"patient_id": {20_000: old}})
        refused(site, "1 value.* already at", back.rename(columns=str.upper), append=True)
    assert site.update(back, append=True, confirm=True).rows == 100


@pytest.mark.parametrize(
    "privacy", [ExampleLevel(neighbours="replace-one"), privdl.Local(entity="row")]
)
def test_a_public_size_cannot_move(make, tmp_path, privacy):
    site = make(month(0), privacy=privacy)
    refused(site, "size is public", month(1), append=True, confirm=True)
    month(0).reindex(range(1, 101)).to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match="empty cells"):
        Site(path, SCHEMA, Budget(1), privacy=privacy)


@pytest.mark.filterwarnings("ignore:.*unknown values")
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (month(1, 0), "shrink"),
        (month(1, 40), "shrink"),
        (month(1).assign(ill="oui"), "'ill' has 100 unknown"),
        (month(1).assign(age=None), "'age' has no values"),
        (month(1).assign(age=lambda t: 365 * t.age), "outside its range"),
    ],
)
def test_a_bad_extract_does_not_replace_good_rows(make, bad, cause):
    site = make(month(0))
    refused(site, f"{cause}(.|\n)*--confirm", bad)
    assert cause in site.update(bad, dry_run=True).refusals[0]
    site.update(bad, confirm=True)
    assert len(rows(site)) == len(bad)


@pytest.mark.parametrize("source", ["frame", "csv", "parquet"])
def test_ids_that_repeat_need_a_cap_or_the_custodian_s_word(make, tmp_path, source):
    table = data = pd.concat([month(0)] + [month(0)[:1]] * 19).assign(ward_id=1, study_id=7)
    if source != "frame":
        getattr(table, f"to_{source}")(data := tmp_path / f"rows.{source}", index=False)
    with pytest.raises(InputError, match=r"'patient_id' .* 20 rows.*--one-row-each"):
        make(data)
    assert Site(table.drop(columns="patient_id"), SCHEMA, Budget(1)).intake.rows == 119
    assert make(data, one_row_each=True).update(data).rows == 119


def test_a_new_schema_keeps_the_ledger_and_ends_old_hold_outs(make):
    site = make(month(0, 300))
    model = privdl.BoostingClassifier(epsilon=1).fit(site, holdout=0.2)
    site.update(month(1), append=True)
    site.update(month(2), append=True, schema=Schema.of(dict(reversed(COLUMNS.items())), "ill"))
    privdl.evaluate(model, site, epsilon=1)
    wider = {"bmi": {"range": [10, 50]}, "old": {"threshold": "age", "above": 50}}
    wider = COLUMNS | wider | {"ill": COLUMNS["ill"] | {"categories": ["yes", "maybe", "no"]}}
    before = rows(site)
    site.update(month(3), append=True, schema=Schema.of(wider))
    carried = rows(site)[lambda t: t.bmi.isna()].reset_index()
    assert carried.age.equals(before.age) and (carried.ill == 2 - 2 * before.ill).all()
    assert (carried.old == (before.age > 50)).all()
    refused(site, "redefines 'ill'", month(4), append=True, schema=SCHEMA)
    site.update(month(0, 600), schema=Schema.of(COLUMNS | {"bmi": wider["bmi"]}, "ill"))
    with pytest.raises(InputError, match="held back"):
        privdl.evaluate(model, site, epsilon=1)
    assert site.status().spent.epsilon == 2


def test_a_person_s_hold_out_outlives_a_new_schema(make):
    site = make(month(0, 300), privacy=BY_PERSON)
    model = privdl.BoostingClassifier(epsilon=1).fit(site, holdout=0.2)
    before = privdl.evaluate(model, site, epsilon=1e5).calibration
    site.update(month(0, 300), schema=Schema.of(COLUMNS | {"bmi": {"range": [10, 50]}}, "ill"))
    assert privdl.evaluate(model, site, epsilon=1e5).calibration == before


@pytest.mark.parametrize(("kind", "version"), [("float64", 0), ("float32", 1)])
def test_rows_that_format_1_misread_end_its_hold_outs_once(kind, version):
    site = Site(month(0), SCHEMA, Budget(1))
    site._settings = site._settings.model_copy(update={"id_form": None})
    for _ in range(2):
        site.update(month(0).astype({"age": kind}))
        assert site.schema_version == version


def test_a_query_written_for_the_old_schema_is_refused_free(tmp_path):
    stale = Site.create(tmp_path / "site", month(0), SCHEMA, Budget(1e6))
    turned = Schema.of(COLUMNS | {"ill": COLUMNS["ill"] | {"categories": ["yes", "no"]}})
    Site.open(tmp_path / "site").update(month(0), schema=turned)
    with pytest.raises(InputError, match="changed its schema"):
        privdl.count(stale, where="ill=no", epsilon=1e3)
    assert privdl.count(stale, where="ill=no", epsilon=1e3).value == (month(0).ill == "no").sum()
    assert stale.status().spent.epsilon == 1e3


def ids_file(tmp_path, *ids):
    (file := tmp_path / "ids.csv").write_text("id;age\n" + "".join(f"{i};30\n" for i in ids))
    return file


ONE_EACH = {
    "schema": Schema.of({"age": COLUMNS["age"]}),
    "privacy": ExampleLevel(person="id", max_rows=1),
}
RESPELLED = [
    ("007", "7"),
    ("100000", "1e+05"),
    ("1500000", "1,5E+06"),
    ("7", "7,0"),
    ("7", "+07.00"),
]
RESPELLED += [("12345", "12,345"), ("1234567", "1.234.567"), ("-7", "-007"), ("0", "000")]


def test_a_respelled_id_stays_under_the_cap(make, tmp_path):
    site = make(ids_file(tmp_path, *(old for old, _ in RESPELLED), "a7", "1e5"), **ONE_EACH)
    assert privdl.count(site, epsilon=1e3).value == 9
    for new in (*(new for _, new in RESPELLED), "a07", "7.5"):
        site.update({"id": [new], "age": [30]}, append=True, confirm=True)
    assert privdl.count(site, epsilon=1e3).value == 11
    for unclear in ("7,000", "1.23457e+07"):
        with pytest.raises(InputError, match=unclear[:5]):
            site.update(ids_file(tmp_path, unclear), append=True)


def as_format_1(*printed):
    """A site as format 1 left it: keys from each id's printed form, and no record of that form."""
    site = Site(
        {"id": range(len(printed)), "age": [1] * len(printed)}, budget=Budget(1e6), **ONE_EACH
    )
    keys = pd.util.hash_array(np.array(printed, object), hash_key=site._secret[:16]) | np.uint64(1)
    site._current()[1].columns[PERSON] = np.sort(keys)
    site._settings = site._settings.model_copy(update={"id_form": None})
    return site, set(keys)


@pytest.mark.parametrize("append", [True, False])
def test_ids_that_format_1_hashed_as_printed_keep_their_keys(tmp_path, append):
    site, old = as_format_1("007", "1e+05", "8,0", "b'9'", "10.0000", "0e-10", "11", "b'x'")
    site.update(ids_file(tmp_path, "55"), append=True)  # A batch that shows no old spelling.
    for ids in ("7 100000 08 9 10 0 011 x", "0007 1e+05 8,0 9.0 010 0 11 X"):
        site.update(ids_file(tmp_path, "055", *ids.split()), append=append, confirm=True)
        assert privdl.count(site, epsilon=1e3).value == 9 and old < set(rows(site)[PERSON])


def test_an_id_that_format_1_took_for_two_people_is_not_appended(tmp_path):
    site, _ = as_format_1("007", "7")
    with pytest.raises(InputError, match="several spellings"):
        site.update(ids_file(tmp_path, "7"), append=True)
    site.update(ids_file(tmp_path, "7", "007"))
    assert privdl.count(site, epsilon=1e3).value == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the maps from /proc.")
def test_no_file_is_deleted_while_it_is_mapped(tmp_path, monkeypatch):
    """Windows refuses that, and the old rows would stay."""
    mapped, rmtree, unlink = [], shutil.rmtree, Path.unlink

    def watched(delete):
        def call(path, *arguments, **options):
            mapped.extend([path] * (str(path) in Path("/proc/self/maps").read_text()))
            return delete(path, *arguments, **options)

        return call

    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    monkeypatch.setattr(shutil, "rmtree", watched(rmtree))
    monkeypatch.setattr(Path, "unlink", watched(unlink))
    for name, privacy in (("rows", "example"), ("people", BY_PERSON)):
        site = Site.create(tmp_path / name, month(0), SCHEMA, Budget(9), privacy=privacy)
        privdl.count(site, epsilon=1)
        site.update(month(1), append=True)
        refused(site, "shrink", month(2, 5))
        site.update(month(2, 200))
        assert len(list((tmp_path / name).glob("rows-*"))) == 1
    assert not mapped


def test_on_windows_a_folder_is_closed_to_others_and_a_share_is_refused(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(platforms, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("SYSTEMROOT", "C:/Windows")
    ran = SimpleNamespace(returncode=0)
    monkeypatch.setattr(
        platforms, "subprocess", SimpleNamespace(run=lambda line, **_: calls.append(line) or ran)
    )
    Site.create(tmp_path / "site", month(0), SCHEMA, Budget(1))
    assert calls[-1][1:3] == [str(tmp_path / "site"), "/inheritance:r"]
    ran.returncode = 5
    with pytest.raises(InputError, match="other accounts"):
        Site.create(tmp_path / "other", month(0), SCHEMA, Budget(1))
    assert not (tmp_path / "other").exists()
    platforms.check_local(PureWindowsPath(r"\\?\C:\sites\north"))
    with pytest.raises(InputError, match="network share"):
        platforms.check_local(PureWindowsPath(r"\\files\sites\north"))
