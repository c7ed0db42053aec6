import pytest

import privdl
from privdl.planning import preview
from privdl.queries.plan import PlanRequest
from privdl.remote import connect
from privdl.remote.limits import Limits
from privdl.remote.server import Server
from privdl.remote.tokens import Tokens


@pytest.mark.parametrize("composition", ["sum", "tight"])
def test_a_dry_run_spends_nothing_and_foretells_what_is_left(run, files, composition):
    init = "site init north --data rows.csv --schema schema.toml --epsilon 1 --delta 1e-5"
    run(f"{init} --composition {composition}")
    run("query north --count --epsilon 0.1")
    site, train = privdl.Site.open("north"), "train north --epsilon 0.5 --delta 1e-6"
    before = site.receipt()
    (told,) = run(f"{train} --dry-run --out m.json --json")["sites"]
    assert "Nothing was spent" in run(f"{train} --dry-run")
    assert "left" in run("train north --epsilon 2 --dry-run", 3)
    assert "--out" in run(train, 2)
    assert site.receipt() == before and not (files / "m.json").exists()
    assert (told["noise"], told["epsilon"], told["delta"]) == ("gaussian", 0.5, 1e-6)
    plan = run(f"{train} --out m.json --json")["guarantee"]["plan"]
    left = run("site status north --json")["left"]
    assert {name: told[f"left_{name}"] for name in left} == left
    (again,) = run(f"{train} --resume {plan} --dry-run --json")["sites"]
    assert (again["epsilon"], again["left_epsilon"]) == (0, left["epsilon"])


def test_a_served_site_is_previewed_as_it_is_at_home(tmp_path, frame, schema):
    site = privdl.Site.create(tmp_path / "north", frame, schema, privdl.Budget(1))
    privdl.count(site, epsilon=0.25)
    with Server.of(tmp_path / "north", Limits()) as server:
        far = connect(server.url, Tokens(tmp_path / "north").issue("ann"))
        (there,), (here,) = preview(PlanRequest.of(far, 0.5)), preview(PlanRequest.of(site, 0.5))
    assert there.left_epsilon == here.left_epsilon == 0.25 and there == here


def test_a_call_within_a_study_is_foretold_to_cost_nothing_more(run, files):
    run("site init north --data rows.csv --schema schema.toml --epsilon 3 --delta 1e-5")
    run("study open north --epsilon 2 --delta 1e-6 --out study.json")
    (told,) = run("query study.json --count --share 0.25 --dry-run --json")["sites"]
    assert (told["epsilon"], told["delta"], told["left_epsilon"]) == (0, 0, 1)
    assert "would leave 0.75" in told["note"]
