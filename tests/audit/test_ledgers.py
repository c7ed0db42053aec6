import json
import math
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import privdl
from privdl.audit import audit, export
from privdl.core.ledger.entries import link
from privdl.queries import Counts
from privdl.queries.plan import PlanRequest


def sql(folder, script):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db:
        db.executescript(script)


def forge(site, path, change):
    """An export whose entries `change` has edited, under a whole new chain."""
    export(site, path)
    whole = json.loads(path.read_text())
    entries = [json.loads(entry["body"]) for entry in whole["entries"]]
    change(entries := [entry for entry in entries if entry["kind"] != "answered"])
    whole["entries"], whole["head"] = [], ""
    for number, body in enumerate(map(json.dumps, entries), 1):
        whole["head"] = link(whole["head"], body)
        whole["entries"].append({"number": number, "body": body, "hash": whole["head"]})
    path.write_text(json.dumps(whole))
    return path


def spend(site, epsilon, delta, steps=30):
    with PlanRequest.of(site, epsilon, delta, steps=steps, analyst="bob").reserve() as plan:
        for _ in range(3):
            plan.ask(Counts(), 1 / 3)


@pytest.mark.parametrize("composition", ["sum", "tight"])
def test_an_honest_ledger_gives_its_own_guarantee(make, tmp_path, composition):
    site = make("north", 0.1, 0.2, composition=composition)
    with PlanRequest.of(site, 0.3).reserve():
        pass
    spend(site, 0.5, 1e-6)
    spend(site, 0.05, 0)
    export(site, tmp_path / "north.json")
    shutil.rmtree(next((tmp_path / "north").glob("rows-*")))
    for source in ("north", "north.json", "north/ledger.sqlite"):
        result = audit(tmp_path / source, receipts=site.receipt())
        assert result.findings == []
        assert (result.epsilon, result.delta) == tuple(map(float, site.ledger.spent()))
        assert result.sites[0]["left"] == float(site.ledger.left().laplace_epsilon)
        assert result.to_frame().epsilon.tolist() == [0.1, 0.2, 0.5, 0.05]
        assert 0.5 < result.accounts[0].if_fixed.epsilon < 0.85
    assert [(t["analyst"], t["epsilon"]) for t in result.by_analyst] == [
        ("bob", 0.55),
        ("ann", 0.3),
    ]


def test_sites_add_unless_declared_disjoint(make):
    sites = [make(name, 0.1) for name in "abc"]
    assert audit(sites, limit=0.3).findings == []
    assert "over the limit" in audit(sites, limit=0.29).findings[0]
    apart = audit(sites, limit=0.1, disjoint=True)
    assert (apart.epsilon, apart.all_sites.epsilon, apart.findings) == (0.1, 0.3, [])
    assert apart.by_purpose == [{"purpose": "count", "releases": 3, "epsilon": 0.1, "delta": 0}]
    assert "declared" in repr(apart)


def test_the_limit_and_the_attacker_use_the_guaranteed_figure(make):
    result = audit(make("north", *[0.05] * 20), delta=1e-3, limit=0.9)
    assert result.accounts[0].if_fixed.epsilon < 0.6 and result.epsilon == 1
    assert "over the limit" in result.findings[0]
    assert result.tradeoff() == pytest.approx([0.01 * math.e, 0.1 * math.e], rel=1e-6)


def test_a_limit_holds_delta_too(make):
    spend(site := make("north"), 0.5, 1e-6)
    assert audit(site, delta=1e-7).findings == []
    assert "delta 1e-06, is over" in audit(site, delta=1e-7, limit=1).findings[0]


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("UPDATE entries SET body = replace(body, 'count', 'other') WHERE seq = 3", "altered"),
        ("DELETE FROM entries WHERE seq IN (5, 6)", "2 before it were removed"),
        ("UPDATE entries SET seq = 99 WHERE seq = 4", "reordered"),
        ("DELETE FROM entries WHERE seq > 6", "stored answer(s) have no entry"),
        ("UPDATE entries SET kind = 'loaded' WHERE seq = 9", "index columns of entry 9"),
        ("UPDATE entries SET analyst = 'eve' WHERE seq = 9", "index columns of entry 9"),
        ("UPDATE entries SET body = x'ff00' WHERE seq = 1", "entry 1 cannot be read"),
        ("UPDATE entries SET body = replace(body, '1/10', '1/0') WHERE seq = 3", "cannot be read"),
        ("DELETE FROM answers", "missing or damaged"),
        ("UPDATE answers SET answer = substr(answer, 1, 5)", "missing or damaged"),
        ("DELETE FROM entries", "does not begin with its terms"),
        ("DROP TABLE entries", "damaged"),
        (
            "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = "
            "'CREATE INDEX by_kind ON entries (hash)' WHERE name = 'by_kind'",
            "damaged",
        ),
    ],
)
def test_an_edited_database_gives_findings(make, tmp_path, run, script, finding):
    make("north", 0.1, 0.2, 0.3)
    sql(tmp_path / "north", script)
    result = run(f"audit {tmp_path}/north --json", 1)
    assert finding in " ".join(result["findings"])
    if "seq > 6" not in script and "WHERE seq" in script:
        assert result["epsilon"] >= 0.6 * (1 - 1e-9)


def test_no_damage_to_the_file_is_an_error(make, tmp_path):
    make("north", 0.1, 0.2)
    file, rng = tmp_path / "north/ledger.sqlite", np.random.default_rng(0)
    whole = file.read_bytes()
    for cut in (0, 50, 5000):
        file.write_bytes(whole[:cut])
        assert audit(file.parent).findings
    for place in rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 150):
        file.write_bytes(whole[:place] + rng.bytes(4) + whole[place + 4 :])
        result = audit(file.parent)
        assert result.findings or result.epsilon == 0.3
        json.dumps(result.to_dict(), allow_nan=False)
    file.unlink()
    assert "missing" in audit(file.parent).findings[0]


@pytest.mark.parametrize(
    ("change", "finding", "epsilon"),
    [
        (lambda e: e[3].update(scale=1.0), "their noise gives 1.", 1.2),
        (lambda e: e[3].update(scale=0.0), "their noise gives inf", math.inf),
        (lambda e: e[3].update(used=1), "other than what the noise gives", 0.3),
        (lambda e: e.append(e[3] | {"step": "again"}), "take more than it holds", 0.4),
        (lambda e: e[2]["charge"].update(epsilon="1/100"), "records a charge", 0.3),
        (lambda e: e[4]["spent"].update(epsilon="1/5"), "balance", 0.3),
        (lambda e: e[0]["budget"].update(epsilon="1/4"), "over the budget", 0.3),
        (lambda e: e.pop(4), "no plan pays for", 0.3),
        (lambda e: e.append(e[0]), "sets terms", 0.3),
        (lambda e: e.append(e[4]), "again", 0.5),
        (lambda e: e[0]["privacy"].update(notion="magic"), "no known kind", 0.3),
        (
            lambda e: e.append(
                {key: e[2][key] for key in ("analyst", "spent", "own")}
                | {"kind": "cancelled", "plan": e[4]["plan"]}
            ),
            "had already given answers",
            0.3,
        ),
    ],
)
def test_a_whole_chain_does_not_hide_a_wrong_charge(make, tmp_path, change, finding, epsilon):
    result = audit(forge(make("north", 0.1, 0.2), tmp_path / "forged.json", change))
    assert finding in " ".join(result.findings) and "hash chain" not in " ".join(result.findings)
    assert result.epsilon == pytest.approx(epsilon)
    json.dumps(result.to_dict(), allow_nan=False)


def test_too_little_gaussian_noise_is_priced_from_its_scale(make, tmp_path):
    spend(site := make("north"), 0.5, 1e-6)

    def halve(entries):
        for entry in entries[3:]:
            entry["scale"] /= 2

    result = audit(forge(site, tmp_path / "forged.json", halve))
    sigma = privdl.accounting.calibrate("gaussian", 0.5, 1e-6) / 2
    truth = privdl.accounting.epsilon([privdl.accounting.Gaussian(sigma, 1)], 1e-6)
    assert result.findings and result.epsilon == pytest.approx(truth, rel=1e-3)


def test_a_receipt_or_a_copy_exposes_a_restored_folder(make, tmp_path, run, monkeypatch):
    site = make("north", 0.1)
    shutil.copytree(tmp_path / "north", old := tmp_path / "old")
    early = site.receipt()
    privdl.count(site, epsilon=0.2)
    (tmp_path / "audit.json").write_text(json.dumps(run(f"audit {tmp_path}/north --json")))
    assert "restored" in audit(old).findings[0] and audit(old).epsilon == 0.3
    export(old, tmp_path / "old.json")
    assert audit(tmp_path / "old.json").epsilon == 0.3
    monkeypatch.setenv("PRIVDL_STATE_DIR", str(tmp_path / "another machine"))
    assert audit(site, receipts=early).findings == audit(old).findings == []
    for receipt in (site.receipt(), f"north={site.receipt()}", tmp_path / "audit.json"):
        assert "cut short" in audit(old, receipts=receipt).findings[0]
    assert "has findings" in run(f"audit {old} --receipt north={site.receipt()}", 1)
    assert run(f"site export {tmp_path}/north --out {tmp_path}/n.json --json")["entries"] == 8
    twice = audit([site, tmp_path / "n.json"])
    assert (twice.epsilon, twice.findings) == (0.3, [])
    assert "lacks entries" in audit([old, tmp_path / "n.json"]).findings[0]
    privdl.count(privdl.Site.open(old), epsilon=0.4)
    forked = audit([old, site])
    assert "separate ways" in forked.findings[0] and forked.epsilon >= 0.7
    assert all("separate ways" in account.findings[-1] for account in forked.accounts)


def test_a_damaged_export_is_a_finding_and_a_newer_one_is_refused(make, tmp_path):
    export(make("north", 0.1), path := tmp_path / "north.json")
    text = path.read_text()
    assert "counts" not in text  # The query itself stays at the site.
    path.write_text(text[:300])
    assert "cut short" in audit(path).findings[0] and audit(path).epsilon == float("inf")
    path.write_text(json.dumps(json.loads(text) | {"entries": json.loads(text)["entries"][:2]}))
    assert "does not end at its head" in audit(path).findings[0]
    path.write_text(text.replace('"version": 2', '"version": 3'))
    with pytest.raises(privdl.InputError, match="Upgrade"):
        audit(path)


def test_two_sites_of_one_name_stay_apart(frame, schema):
    sites = [privdl.Site(frame, schema, privdl.Budget(1)) for _ in range(2)]
    privdl.count(sites, epsilon=0.5)
    result = audit(sites)
    assert [site["site"] for site in result.sites] == ["site", "site (2)"]
    assert (result.epsilon, result.one_site.epsilon) == (1, 0.5)


def test_a_simulation_guarantees_nothing(frame, schema):
    site = privdl.SimulatedSite(frame, schema, privdl.Budget(1), seed=0)
    assert "simulation" in audit(site).findings[0]


def test_mixed_relations_are_a_finding_where_they_are_added(make):
    replace = {"notion": "example", "neighbours": "replace-one"}
    sites = [make("a", 0.1), make("b", 0.1, privacy=replace)]
    assert "Mixed neighbouring" in audit(sites).findings[0]
    apart = audit(sites, disjoint=True)
    assert apart.findings == [] and "600, is public" in apart.sites[1]["assumptions"][1]


def test_distributional_figures_are_never_added(make):
    sites = [make(name, privacy="distributional") for name in "ab"]
    for site in sites:
        spend(site, 1.5, 1e-6)
    alone = audit(sites)
    assert (alone.epsilon, alone.delta, alone.findings, alone.tradeoff()) == (1.5, 1e-6, [], [])
    mixed = audit([*sites, make("c", 0.1)], limit=1)
    assert mixed.epsilon == 0.1 and [text[:2] for text in mixed.findings] == ["a:", "b:"]


def test_local_steps_may_not_share_entities(make, tmp_path):
    site = make("crowd", 0.5, privacy={"notion": "local", "entity": "row"})
    spend(site, 1, 0)
    honest = audit(site)
    assert (honest.epsilon, honest.findings) == (1.5, [])
    assert honest.releases[1]["noise"] == "local" and "local" in honest.sites[0]["privacy"]
    forged = forge(site, tmp_path / "f.json", lambda e: e[-1].update(entities=e[-2]["entities"]))
    assert audit(forged).findings and audit(forged).epsilon == pytest.approx(2.5)


def test_an_option_that_would_change_nothing_is_refused(make):
    with pytest.raises(privdl.InputError, match="two or more sites"):
        audit(make("north", 0.1), disjoint=True)
    with pytest.raises(privdl.InputError, match="no effect"):
        audit(unused := make("south"), delta=1e-6)
    assert not audit(unused, delta=1e-6, limit=1).findings


def test_a_declared_file_may_name_its_encoding(make, tmp_path, run):
    site = make("north")
    (file := tmp_path / "a.csv").write_text("mechanism,epsilon,purpose\npure,0.5,Zürich", "cp1252")
    assert "--encoding" in run(f"site record {tmp_path}/north {file}", 2)
    run(f"site record {tmp_path}/north {file} --encoding cp1252")
    assert audit(site).epsilon == 0.5
