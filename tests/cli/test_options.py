"""Every option takes effect or is refused, and no output replaces a file of another kind."""

from pathlib import Path

import pytest
from typer.main import get_command

import privdl
from privdl.cli.app import application

INIT = "site init {} --data rows.csv --schema schema.toml --epsilon 9 --delta 1e-6"


@pytest.fixture
def site(files, run):
    run(INIT.format("a"))
    run("train a --epsilon 1 --protocol glm --column sex --out m.json")
    return privdl.Site.open("a")


def options_of(command, name=""):
    if not hasattr(command, "commands"):
        yield name, {option.opts[0] for option in command.params}
    for word, inner in getattr(command, "commands", {}).items():
        yield from options_of(inner, f"{name} {word}".strip())


def test_a_command_is_the_same_when_it_is_loaded_alone():
    for name, options in options_of(get_command(application())):
        assert dict(options_of(get_command(application(name.split())))) == {name: options}


def test_every_command_takes_json_and_every_spending_one_a_dry_run():
    for name, options in options_of(get_command(application())):
        assert "--json" in options, name
        if "--purpose" in options or name == "site recover":
            assert "--dry-run" in options, name


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("audit a --csv", "x.csv"),
        ("audit a --report", "x.html"),
        ("site export a --out", "x.json"),
        ("predict m.json rows.csv --id sex --out", "x.csv"),
        ("describe a --epsilon 1 --column sex --out", "x.csv"),
        ("synthesize a --epsilon 1 --column sex --column ill --rows 5 --out", "x.csv"),
    ],
)
def test_an_output_replaces_only_its_own_kind(site, run, command, name):
    rows = "valve,prediction,column,group,statistic\nsynthetic,privdl-ledger,1,2,3\n"
    Path(name).write_text(rows)
    before = site.receipt()
    assert "would be lost" in run(f"{command} {name}", 2)
    assert Path(name).read_text() == rows and site.receipt() == before
    for _ in range(2):
        run(f"{command} new{name}")


@pytest.mark.parametrize("method", ["to_csv", "to_html"])
def test_a_description_replaces_only_a_description(site, method):
    write = getattr(privdl.describe(site, ["sex"], epsilon=1), method)
    with pytest.raises(privdl.InputError, match="would be lost"):
        write("rows.csv")
    for _ in range(2):
        write("table")


def test_an_option_that_would_do_nothing_is_refused(site, run, frame):
    frame.to_parquet("rows.parquet")
    run("train a --epsilon 1 --protocol glm --target age --column sex --holdout .2 --out age.json")
    before = site.receipt()
    for line, cause in {
        "site workers a --memory 4": "local workers",
        INIT.format("b") + " --memory 4": "local workers",
        "predict m.json rows.parquet --separator ;": "text file",
        "schema draft rows.parquet --encoding cp1252": "--encoding",
        "audit a --separator ;": "text file",
        "train a --epsilon 1 --dry-run --formula ill~age --set formula=ill~sex": "twice",
        "train a --epsilon 1 --dry-run --protocol glm --intervals --set intervals=0": "twice",
        "evaluate age.json a --epsilon 1 --bins 4": "predicts a number",
        "study open a --epsilon 1 --shared --out study.json": "no roster",
    }.items():
        assert cause in run(line, 2), line
    assert site.receipt() == before


def test_shared_noise_states_both_guarantees_before_and_after_spending(files, run):
    for name in "abc":
        run(INIT.format(name))
        run(f"site key {name} --out {name}.key")
    fingerprint = run("roster a.key b.key c.key --out roster.json --json")["fingerprint"]
    for name in "abc":
        run(f"site join {name} roster.json --fingerprint {fingerprint}")
    sites = [privdl.Site.open(name) for name in "abc"]
    both = "epsilon 0.5 if at most 1 member colludes with an analyst, otherwise 1.42"
    assert both in repr(privdl.count(sites, epsilon=0.5, shared=True))
    assert "collude" not in repr(privdl.count(sites, epsilon=0.5))
    for line in (
        "query a b c --count --epsilon 0.5 --shared --dry-run",
        "study open a b c --epsilon 0.5 --shared --out study.json --dry-run",
        "study open a b c --epsilon 0.5 --shared --out study.json",
        "query study.json --count --share 0.1 --dry-run",
    ):
        assert both in run(line), line
    fit = "train a b c --formula ill~sex --epsilon 1 --delta 1e-7 --shared --out m.json --json"
    assert run(f"{fit} --dry-run")["shared"] == run(fit)["guarantee"]["shared"]
    run("site leave c")
    assert both in run("study status study.json")


def test_a_person_column_makes_each_person_a_local_entity(files, run):
    facts = run(INIT.format("a") + " --privacy Local --person ward --json")
    assert (facts["notion"], facts["entity"]) == ("local", "person")


def test_a_dry_run_forecasts_intervals_for_the_epsilon_given(site, run):
    before, dry = (
        site.receipt(),
        "train a --formula ill~sex --dry-run --rows 2000 --rate 0.3 --json",
    )
    wide, narrow = (run(f"{dry} --epsilon {e}")["forecast"]["terms"][1] for e in (0.3, 5))
    assert wide["half_width"] > narrow["half_width"] > 0.9 * narrow["without_noise"]
    assert site.receipt() == before
