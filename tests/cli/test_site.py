"""From an extract to a site, at the command line."""

import os
from pathlib import Path

import pytest

import privdl

INIT = "site init north --data rows.csv --schema schema.toml --epsilon 2000"
SCHEMA = """target = "ill"
[columns]
ill = { categories = ["no", "yes"] }
crp = { range = [0, 300] }
seen = { range = [2020-01-01, 2030-01-01] }
"""


@pytest.fixture(autouse=True)
def _extract(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        f"{i};{('no', 'Y', 'Zebedee')[i % 3]};{'<5' if i % 4 else 7};{1 + i % 28}.2.2024"
        for i in range(60)
    ]
    Path("rows.csv").write_text("\n".join(["Extract, 2024", "MRN;ill;crp;seen", *lines]))
    Path("schema.toml").write_text(SCHEMA)


def test_a_draft_quotes_no_cell_and_replaces_no_file(run):
    text = run("schema draft rows.csv")
    assert text.endswith("--person\nill = {}\ncrp = {}\nseen = {}\n") and "Zebedee" not in text
    assert "would be lost" in run("schema draft rows.csv --out schema.toml", 2)


def test_a_dry_run_stores_nothing_and_shows_what_is_unknown(run):
    before = sorted(Path().rglob("*")), sorted(Path(os.environ["PRIVDL_STATE_DIR"]).rglob("*"))
    text = run(f"{INIT} --dry-run")
    assert "'Zebedee' (20)" in text and 'recode = { Y = "yes" }' in text
    assert 'recode = { "<5" = VALUE }' in text
    assert run(f"{INIT} --dry-run --json")["unknown"]["crp"] == {"<5": 45}
    assert before == (
        sorted(Path().rglob("*")),
        sorted(Path(os.environ["PRIVDL_STATE_DIR"]).rglob("*")),
    )
    assert "Zebedee" not in run(INIT)
    files = {path: path.read_bytes() for path in Path("north").rglob("*") if path.is_file()}
    assert "Zebedee" in run("site update north --data rows.csv --dry-run")
    assert "already loaded" in run("site update north --data rows.csv --append --dry-run", 2)
    assert files == {path: path.read_bytes() for path in Path("north").rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["north\nNo findings.", "a\x1b[2J", "a\u2028b", " ", "n" * 201])
def test_a_site_s_name_is_one_line(frame, schema, name):
    with pytest.raises(privdl.InputError, match="cannot name a site"):
        privdl.Site.create("north", frame, schema, privdl.Budget(1), name=name)
    with pytest.raises(privdl.InputError, match="cannot name a site"):
        privdl.Site(frame, schema, privdl.Budget(1), name=name)
    assert not Path("north").exists()


def test_a_recode_stays_in_the_site_s_settings(run):
    Path("schema.toml").write_text(SCHEMA.replace('"yes"]', '"yes"], recode = { Zebedee = "yes" }'))
    shown = [run(INIT), run("site update north --data rows.csv")]
    assert (
        run("query north --count --where ill=yes --where seen=2024-02 --epsilon 999 --json")[
            "value"
        ]
        == 20
    )
    for line in ("train north --epsilon 1 --out m.json", "site export north --out l.json"):
        shown.append(run(line))
    for line in ("site schema north", "site log north", "site status north", "audit north"):
        shown += [run(line), str(run(f"{line} --json"))]
    assert "Zebedee" not in "".join(shown)
    holders = {p.name for p in Path().rglob("*") if p.is_file() and b"Zebedee" in p.read_bytes()}
    assert holders == {"rows.csv", "schema.toml", "site.json"}


def test_a_site_can_be_made_in_the_current_folder(run, monkeypatch):
    Path("mount/lost+found").mkdir(parents=True)
    monkeypatch.chdir("mount")
    run("site init . --data ../rows.csv --schema ../schema.toml --epsilon 1")
    assert Path("ledger.sqlite").exists()
