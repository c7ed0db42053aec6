import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privdl
from privdl import Budget, Site, Study
from privdl.audit import audit
from privdl.core.budget import largest_mu_squared
from privdl.core.ledger import studies
from privdl.core.ledger.entries import ENTRY, Released
from privdl.core.oracle import Portion, Request
from privdl.errors import BudgetExceeded, InputError, PrivdlError
from privdl.queries import Counts
from privdl.remote.server import Server
from privdl.remote.tokens import Tokens


def noise_cost(site):
    """The epsilon, or the mu², of all the noise that the site has drawn."""
    entries = [ENTRY.validate_json(body) for body, _ in site.ledger.records()]
    return sum(
        e.sensitivity**2 / (Fraction(e.scale) ** 2 - 4)
        if e.noise == "gaussian"
        else e.sensitivity / Fraction(e.scale)
        for e in entries
        if isinstance(e, Released)
    )


@pytest.fixture
def site(frame, schema):
    return Site(frame[:500], schema, Budget(1, 1e-6))


def test_forty_counts_divide_mu_squared(site):
    with Study(site, 1, 1e-6) as study:
        sds = [privdl.count(study, share=1 / 40).sd for _ in range(40)]
        with pytest.raises(BudgetExceeded, match="used up"):
            privdl.count(study, share=1e-3)
    assert max(sds) < 27  # Forty plans would give 56.6.
    assert (
        0.999 < noise_cost(site) / largest_mu_squared(site.budget.epsilon, site.budget.delta) <= 1
    )
    result = audit(site)
    assert (result.epsilon, result.delta, result.findings) == (1, 1e-6, [])
    assert sum("share of 0.025" in spend.purpose for spend in result.accounts[0].spends) == 40


@pytest.mark.parametrize(
    ("privacy", "delta"),
    [("example", 0), ("example", 1e-4), ("local", 1e-4), ("distributional", 1e-4)],
)
@pytest.mark.filterwarnings("ignore:This buys")
def test_every_privacy_definition_divides_a_study(frame, schema, privacy, delta):
    notion = privdl.Local(entity="row") if privacy == "local" else privacy
    site = Site(frame, schema, Budget(8, delta), privacy=notion)
    study = Study(site, 8, delta)
    results = [privdl.count(study, share=1 / 3) for _ in range(3)]
    gaussian = delta and privacy == "example"
    assert {result.guarantee.noise for result in results} == {"gaussian" if gaussian else "laplace"}
    assert study.left == pytest.approx(0, abs=1e-9) and site.ledger.spent()[0] == 8
    assert gaussian or 7.99 < noise_cost(site) <= 8
    assert not audit(site).findings


def test_racing_calls_never_pass_the_study(tmp_path, frame, schema):
    sites = [Site.create(tmp_path / n, frame[:99], schema, Budget(2)) for n in ("north", "south")]
    Study(sites, 1).save(file := tmp_path / "study.json")
    together = threading.Barrier(8)

    def count(_):
        study = Study.open(file)
        together.wait()
        try:
            return privdl.count(study, share=0.2)
        except BudgetExceeded:
            return None

    with ThreadPoolExecutor(8) as pool:
        answered = sum(result is not None for result in pool.map(count, range(8)))
    for site in sites:  # A call that one site refused is refunded at the other.
        assert float(noise_cost(site)) == pytest.approx(0.2 * answered) and answered <= 5
    assert Study.open(file).left == pytest.approx(1 - 0.2 * answered)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("rrcaCO"), st.sampled_from("pqr"), st.floats(0.1, 1))))
def test_no_order_of_requests_draws_more_than_was_paid(schema, frame, moves):
    site = Site(frame[:5], schema, Budget(1))
    terms = {"budget": Budget(1), "noise": "laplace"}
    opening = Request(plan="study", study=True, **terms)
    grants = {"study": site.reserve(opening)}
    for number, (move, plan, share) in enumerate(moves):
        try:
            if move == "r":
                within = Portion(study="study", share=share)
                grants[plan] = site.reserve(Request(plan=plan, within=within, **terms))
            elif move == "O":
                site.reserve(opening)
            elif move == "a":
                site.ask(grants.get(plan, grants["study"]), str(number), Counts(), share)
            else:
                site.cancel(grants.get(plan, grants["study"]) if move == "c" else grants["study"])
        except PrivdlError:
            pass
    assert noise_cost(site) <= site.ledger.spent()[0] and not audit(site).findings


def test_the_audit_finds_calls_that_pass_their_study(site, monkeypatch):
    study = Study(site, 0.5)
    monkeypatch.setattr(studies, "used", lambda db, study: Fraction(0))
    for _ in range(3):
        privdl.count(study, share=0.5)
    result = audit(site)
    assert "more than its study" in str(result.findings) and result.epsilon >= 0.75


def test_a_study_outlives_a_refresh_and_never_blocks_one(tmp_path, frame, schema):
    site = Site.create(tmp_path / "north", frame[:300], schema, Budget(1000))
    study = Study(site, 1000)
    assert privdl.count(study, share=0.1).value == 300
    site.update(frame[:400])
    assert privdl.count(study, share=0.1).value == 400


def test_each_call_has_its_own_cohort_and_hold_out(site):
    study = Study(site, 1, 1e-6)
    fit = privdl.BoostingClassifier(share=0.5).fit(study, holdout=0.2, where="sex=Male")
    assert "a share of 0.5 of a study of epsilon 1" in str(fit.model_.guarantee)
    assert 0.5 < fit.model_.guarantee.epsilon < 1 / math.sqrt(2)
    assert privdl.count(study, share=0.25).value == pytest.approx(500, abs=60)  # Seven sds.
    privdl.evaluate(fit, study, share=0.25)
    assert study.to_frame()["share"].tolist() == [0.5, 0.25, 0.25]


def test_an_unused_study_is_refunded_and_a_used_one_is_not(site):
    with Study(site, 1) as study:
        assert site.ledger.spent()[0] == 1
    assert site.ledger.spent()[0] == 0 == study.left
    with pytest.raises(InputError, match="refunded"):
        privdl.count(study, share=0.1)
    with Study(site, 1) as study:
        privdl.count(study, share=0.1)
    with pytest.warns(match="Resuming"):
        assert Study(site, 1, resume=study.id).left == 0.9
    assert site.ledger.spent()[0] == 1


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"epsilon": 0.1},
        {"share": 0.1, "delta": 1e-07},
        {"share": 0},
        {"share": 2},
        {"share": "half"},
        {"share": math.nan},
        {"share": 0.1, "analyst": "bo"},
    ],
)
def test_what_a_study_cannot_honour_is_refused(site, terms):
    study = Study(site, 1)
    with pytest.raises(InputError):
        privdl.count(study, **terms)
    with pytest.raises(InputError, match="part of a study"):
        privdl.count(site, share=0.1)
    assert study.left == 1


def test_a_study_on_the_command_line_and_over_http(files, run, monkeypatch):
    run("site init north --data rows.csv --schema schema.toml --epsilon 2 --delta 1e-5")
    monkeypatch.setenv(
        "PRIVDL_TOKEN", token := Tokens(files / "north").issue("ann", Budget(1, 1e-6))
    )
    with Server.of(files / "north") as server:
        opening = f"study open {server.url} --epsilon 1 --delta 1e-6 --out s.json"
        assert "Nothing was spent" in run(f"{opening} --dry-run")
        run(opening)
        assert "another name" in run(opening, 2)
        assert token not in (files / "s.json").read_text()
        run("query s.json --count --share 0.25 --dry-run")
        run("query s.json --count --share 0.25")
        run("train s.json --protocol fedavg --share 0.5 --out m.json")
        assert "share <= 0.25" in run("query s.json --count --share 0.3", 3)
        assert "cannot be refunded" in run("study cancel s.json", 2)
        assert run("study status s.json --json")["left"] == 0.25
    assert json.loads((files / "m.json").read_text())["guarantee"]["study"]["share"] == 0.5
    assert run("audit north --json")["epsilon"] == 1


def test_a_shared_study_is_refused_free_where_there_is_no_roster(site):
    with pytest.raises(InputError, match="roster"):
        Study(site, 1, shared=True)
    assert site.ledger.spent()[0] == 0


def test_a_shared_study_says_that_a_recovery_ended_it(frame, schema, tmp_path):
    sites = [Site.create(tmp_path / name, frame, schema, Budget(2)) for name in "ab"]
    roster = privdl.roster([site.key() for site in sites], colluders=0)
    for site in sites:
        site.join(roster, roster.fingerprint)
    study = privdl.Study(sites, 1, shared=True)
    sites[0].recover()
    with pytest.raises(privdl.InputError, match="recovered from a backup"):
        privdl.count(study, share=0.1)
