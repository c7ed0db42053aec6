import pytest

import privdl


@pytest.mark.parametrize("composition", ["sum", "tight"])
def test_a_dry_run_spends_nothing_and_foretells_what_is_left(run, files, composition):
    init = "site init north --data rows.csv --schema schema.toml --epsilon 1 --delta 1e-5"
    run(f"{init} --composition {composition}")
    run("query north --count --epsilon 0.1")
    site, train = privdl.Site.open("north"), "train north --epsilon 0.5 --delta 1e-6 --resume p"
    before = site.receipt()
    (told,) = run(f"{train} --dry-run --out m.json --json")["sites"]
    assert "Nothing was spent" in run(f"{train} --dry-run")
    assert "left" in run("train north --epsilon 2 --dry-run", 3)
    assert "--out" in run(train, 2)
    assert site.receipt() == before and not (files / "m.json").exists()
    assert (told["noise"], told["epsilon"], told["delta"]) == ("gaussian", 0.5, 1e-6)
    run(f"{train} --out m.json")
    left = run("site status north --json")["left"]
    assert {name: told[f"left_{name}"] for name in left} == left
    (again,) = run(f"{train} --dry-run --json")["sites"]
    assert (again["epsilon"], again["left_epsilon"]) == (0, left["epsilon"])
