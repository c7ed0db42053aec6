import csv
import io
import tracemalloc
from pathlib import Path

import pytest

from privdl.cli import predict
from privdl.ingest import text

MODEL = Path(__file__).parents[1] / "formats/v1/boosting.json"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("small", [0, text.SMALL])
def test_each_row_has_its_prediction_and_its_id(run, monkeypatch, small):
    monkeypatch.setattr(text, "SMALL", small)
    monkeypatch.setattr(predict, "ROWS_AT_ONCE", 2)
    Path("rows.csv").write_text("Ref,age,sex\n007,30,Male\n,,\n=1+1,80,Female\n")
    lines = run(f"predict {MODEL} rows.csv --id ref --json --out scores.csv")
    assert [line["ref"] for line in lines] == ["007", None, "=1+1"]
    written = list(csv.DictReader(io.StringIO(Path("scores.csv").read_text())))
    assert [line["ref"] for line in written] == ["007", "", "'=1+1"]
    assert [float(line["p(1)"]) for line in written] == [line["p(1)"] for line in lines]
    Path("last.csv").write_text("age,sex\n80,Female\n")
    assert run(f"predict {MODEL} last.csv --json")[0]["p(1)"] == lines[2]["p(1)"]


def test_no_rows_give_no_predictions(run):
    Path("rows.csv").write_text("age,sex\n")
    assert run(f"predict {MODEL} rows.csv --json") == []
    assert run(f"predict {MODEL} rows.csv") == "prediction,p(0),p(1)\n"


def test_a_late_refusal_leaves_no_file(run):
    Path("rows.csv").write_text("age,sex\n30,Male\nTotal,1\n")
    assert "footer" in run(f"predict {MODEL} rows.csv --out scores.csv", 2)
    assert [path.name for path in Path().iterdir()] == ["rows.csv"]


def test_the_holder_of_the_rows_may_bring_their_recodes(run):
    Path("own.toml").write_text('[columns]\nage = { range = [0, 100], recode = { ">89" = 90 } }\n')
    Path("a.csv").write_text("age,sex\n>89,Male\n")
    Path("b.csv").write_text("age,sex\n90,Male\n")
    assert run(f"predict {MODEL} a.csv --schema own.toml") == run(f"predict {MODEL} b.csv")


@pytest.mark.parametrize(
    "recode, raw, clean",
    [
        ('">89" = 90', ">89", "90"),
        ('999 = ""', "999", ""),  # Without its recode this is a valid number, clipped to 100.
        ("none = 0", "none", "0"),
    ],
)
def test_a_raw_extract_is_read_as_at_the_sites_or_refused(run, recode, raw, clean):
    Path("own.toml").write_text(
        f'target = "ill"\n[columns]\nage = {{ range = [0, 100], recode = {{ {recode} }} }}\n'
        "ill = { categories = [0, 1] }\n"
    )
    for name, cell in (("raw", raw), ("clean", clean)):
        lines = f"{cell},1\n20,0\n70,1\n"
        Path(f"{name}.csv").write_text("age,ill\n" + lines * 50)
    run("site init north --data raw.csv --schema own.toml --epsilon 9")
    run("train north --epsilon 9 --out model.json")
    assert "--schema" in run("predict model.json raw.csv --out scores.csv", 2)
    assert not Path("scores.csv").exists()
    expected = run("predict model.json clean.csv --no-recodes --json")
    assert run("predict model.json raw.csv --schema own.toml --json") == expected


def test_the_missing_codes_of_the_given_schema_count(run):
    Path("own.toml").write_text("[columns]\nage = { range = [0, 100], missing = [999] }\n")
    Path("a.csv").write_text("age,sex\n999,Male\n")
    Path("b.csv").write_text("age,sex\n,Male\n")
    assert run(f"predict {MODEL} a.csv --schema own.toml") == run(f"predict {MODEL} b.csv")


def test_memory_does_not_grow_with_the_rows(run, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 1 << 12)
    peaks = []
    for rows in (10, 2_000, 10_000):
        Path("rows.csv").write_text("age,sex\n" + "30,Male\n" * rows)
        tracemalloc.start()
        run(f"predict {MODEL} rows.csv --out scores.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
