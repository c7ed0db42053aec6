import subprocess
import sys
from pathlib import Path

import pytest

from privdl.queries import Column, Counts, Sum

INIT = "site init north --data rows.csv --schema schema.toml --epsilon"


def test_from_a_file_to_predictions(run, files, frame):
    made = run(f"{INIT} 2000 --delta 1e-6 --json")
    assert made["rows"] == 4000
    assert made["columns"]["age"] == {"clipped": 0, "missing": 0, "unknown": 0}
    answer = run("query north --count --where sex=Female --epsilon 999 --json")
    assert answer["value"] == (frame.sex == "Female").sum()
    assert "(missing)" in run("query north --crosstab sex ward --epsilon 1")
    assert "Gaussian" in run("train north --epsilon 5 --delta 1e-6 --out model.json")
    predicted = [line["prediction"] for line in run("predict model.json rows.csv --json")]
    assert (frame.ill == predicted).mean() > 0.78
    assert run("predict model.json rows.csv").startswith("prediction,p(no),p(yes)\n")
    assert "4,000 rows" in run("site update north --data rows.csv")
    status = run("site status north --json")
    assert status["left"]["epsilon"] == 995 and "rows" not in status
    assert run("audit north --json")["epsilon"] == 1005


def test_a_refusal_exits_3_and_leaves_nothing(run, files):
    run(f"{INIT} 0.3")
    before = run("site status north --json"), sorted(files.iterdir())
    assert "0.3 of epsilon is left" in run("train north --epsilon 0.5 --out model.json", 3)
    assert (run("site status north --json"), sorted(files.iterdir())) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{INIT} 1", "already exists"),
        ("query south --count --epsilon 0.1", "not a site"),
        ("query north --epsilon 0.1", "one of"),
        ("query north --count --epsilon nan", "finite"),
        ("query north --mean height --epsilon 0.1", "no column 'height'"),
        ("train north --epsilon 0.1 --out absent/model.json", "Cannot write"),
        ("train north --epsilon 0.1 --out m.json --protocol magic", "boosting"),
        ("train north --epsilon 0.1 --out m.json --set depht=3", "depht: unknown key"),
        ("train north --epsilon 0.1 --out north/ledger.sqlite", "own file"),
        ("predict rows.csv rows.csv", "not a model"),
        ("predict m.json rows.csv --out ./rows.csv", "would replace"),
        ("site update north --data schema.toml", "no header"),
    ],
)
def test_bad_input_exits_2_and_is_free(run, files, line, cause):
    run(f"{INIT} 1")
    assert cause in run(line, 2)
    assert run("site status north --json")["spent"]["epsilon"] == 0


def test_compare_gives_every_reference_and_a_page(run, files):
    line = "compare rows.csv --schema schema.toml --test rows.csv --sites 3 --runs 2"
    results = run(f"{line} --epsilon 0.02 --epsilon 5 --report page.html --json")
    auc = {(r["protocol"], r["epsilon"]): r["mean"] for r in results if r["metric"] == "auc"}
    assert auc["boosting", 0.02] < auc["boosting", 5]
    for name in ("boosting", "boosting-alone", "sklearn-linear"):
        assert auc[name, None] == pytest.approx(auc["boosting", 5], abs=0.02)
    assert auc["constant", None] == 0.5
    page = (files / "page.html").read_text("utf-8")
    assert "<svg" in page and "not itself private" in page


def test_the_demo_trains_refuses_and_reports(run, tmp_path):
    printed = run(f"demo --out {tmp_path}")
    assert "was refused" in printed and "CC BY 4.0" in (tmp_path / "report.html").read_text("utf-8")
    assert run(f"audit {tmp_path}/north --json")["epsilon"] == 1.1


def test_help_loads_no_heavy_library():
    code = (
        "import sys, privdl.cli.app\ntry: privdl.cli.app.main(['--help'])\n"
        "finally: print(*sys.modules)"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "Usage" in done.stdout
    heavy = {"numpy", "pandas", "scipy", "sklearn", "opendp", "matplotlib", "pydantic", "pyarrow"}
    assert not heavy & set(done.stdout.split())


def test_declared_queries_come_from_a_file(files, run):
    init = "site init north --data rows.csv --schema schema.toml --epsilon 1 --delta 1e-6"
    (files / "q.json").write_text(f"[{Sum((Column('absent'),)).json}]")
    assert "distributional" in run(f"{init} --queries q.json", 2)
    init += " --privacy distributional --queries q.json"
    assert "query 1" in run(init, 2)
    (files / "q.json").write_text(f"[{Counts().json}]")
    assert run(f"{init} --json")["declared"] == [Counts().key]
    assert "one sample" in run("site update north --data absent.csv", 2)
