import pytest
from typer.main import get_command

import privdl
from privdl.cli.app import application


@pytest.fixture
def site(files, run):
    run("site init a --data rows.csv --schema schema.toml --epsilon 1000")
    return privdl.Site.open("a")


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_no_command_keeps_just_the_last_of_a_repeated_option(run, monkeypatch, files):
    built = get_command(application())
    monkeypatch.setattr("typer.main.get_command", lambda _: built)  # Building it takes a while.
    for name, command in commands(built):
        for option in command.params:
            if option.param_type_name == "option" and not (option.multiple or option.is_flag):
                once = f" {option.opts[0]}" + " 1" * option.nargs
                assert "given 2 times" in run(name + once * 2, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("query a --mean age --mean=change", "given 2 times"),
        ("query a --mean age --std age", "Give one of"),
        ("query a --count --bins 5", "no effect"),
        ("query a --histogram sex --bins 5", "no effect"),
        ("query a --histogram age --bins 5 --bins 6", "once"),
        ("query a --crosstab age change --bins 60,70", "do not suit"),
        ("train a --out m.json --family linear --set family=poisson", "given twice"),
        ("describe a --out table.xlsx", ".csv or .html"),
        ("describe a --out rows.csv", "rows.csv"),
        ("survival a --time sex --event ill", "holds categories"),
        ("compare rows.csv --schema schema.toml --describe age --protocol glm", "no effect"),
        ("compare rows.csv --schema schema.toml --test rows.csv --by sex", "no effect"),
    ],
)
def test_an_option_is_honoured_or_refused_free(site, run, line, cause):
    assert cause in run(f"{line} --epsilon 1", 2)
    assert site.ledger.spent() == (0, 0)


@pytest.mark.parametrize(
    "line",
    [
        "query a --quantile age 0.9 --by sex",
        "query a --std age --by change --bins change=-30,",
        "describe a --column age --column ward --by sex --out table.html",
        "difference a --column ill --by ward --groups 2 1 --measure odds_ratio",
        "survival a --time age --event ill --by ward --report curves.html",
    ],
)
def test_each_command_has_a_dry_run_text_and_json(site, run, files, line):
    assert run(f"{line} --epsilon 1 --dry-run --json")["sites"][0]["epsilon"] == 1
    assert site.ledger.spent() == (0, 0) and not list(files.glob("*.html"))
    assert "epsilon 1" in run(f"{line} --epsilon 1")
    assert run(f"{line} --epsilon 1 --json")["guarantee"]["epsilon"] == 1
    assert site.ledger.spent() == (2, 0)
    assert len(list(files.glob("*.html"))) == (".html" in line)


def test_a_query_by_group_gives_each_its_figure(site, run, frame):
    found = run("query a --median age --by ill --where ward=2 --epsilon 900 --json")
    assert found["value"][:2] == frame[frame.ward == 2].groupby("ill").age.median().tolist()


def test_compare_runs_an_analysis(files, run, frame):
    line = "compare rows.csv --schema schema.toml --difference ill --by sex --report page.html"
    (found,) = run(f"{line} --epsilon 5 --runs 3 --json")["results"]
    assert found["exact"] == pytest.approx(
        (frame.ill == "yes").groupby(frame.sex).mean().diff().Male
    )
    assert "stops mattering at epsilon 5" in (files / "page.html").read_text()
