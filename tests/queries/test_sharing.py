import math

import numpy as np
import pytest

import privdl
from privdl.compare.dealing import share_noise
from privdl.errors import InputError, PlanLost
from privdl.planning import plan as forecast
from privdl.protocols.registry import protocols
from privdl.queries import Bins, Column, Counts, Sum
from privdl.queries.margins import margin
from privdl.queries.plan import PlanRequest
from privdl.queries.sharing import NEEDS_OWN_ANSWERS, Participants, both_guarantees, unmasked


def joined(sites, colluders=None):
    roster = privdl.roster((site.key(f"{i:03}") for i, site in enumerate(sites)), colluders)
    for site in sites:
        site.join(roster, roster.fingerprint)
    return sites


@pytest.fixture
def new_sites(frame, schema):
    def make(count=3, rows=4000, **terms):
        budget = privdl.Budget(1e4, 1e-4)
        return [privdl.Site(frame[i:rows:count], schema, budget, **terms) for i in range(count)]

    return make


def shared_plan(sites, epsilon, delta=0):
    reserved = PlanRequest.of(sites, epsilon, delta, steps=1000).reserve()
    return Participants.of(sites).plan(reserved)


def empty_cells(count):
    """No age is over 100, so each answer is noise alone."""
    return Counts((Bins(Column("age"), tuple(range(101, 100 + count))),))


@pytest.mark.parametrize(
    ("count", "laplace", "gaussian"), [(4, 1.29, 1.15), (20, 1.51, 1.35), (100, 1.57, 1.40)]
)
def test_the_noise_on_a_total_is_little_more_than_one_table_s(
    frame, schema, count, laplace, gaussian
):
    """Seeded. Each band is over five standard errors wide, and unshared noise is far outside."""
    budget, query = privdl.Budget(1, 1e-5), empty_cells(6000)
    sites = [privdl.SimulatedSite(frame[:0], schema, budget, seed=i) for i in range(count)]
    share_noise(sites, max(1, (count - 1) // 2))
    for delta, ratio in ((0, laplace), (1e-6, gaussian)):
        pooled = PlanRequest.of(sites[0], 0.01, delta, steps=100).reserve().sd(query, 1)
        plan = shared_plan(sites, 0.01, delta)
        foreseen, answer = plan.sd(query, 1), plan.ask(query, 1)
        assert foreseen == answer.sd == pytest.approx(ratio * pooled, rel=0.005)
        assert answer.values.std() == pytest.approx(answer.sd, rel=0.07)
        assert answer.values.std() < 0.75 * math.sqrt(count) * pooled


@pytest.mark.parametrize(("epsilon", "delta"), [(1.5, 0), (0.01, 0), (1, 1e-6), (3000, 1e-6)])
def test_intervals_cover_the_noise_that_real_sites_add(new_sites, epsilon, delta):
    """False alarms: under 1e-6 a case."""
    answer = shared_plan(joined(new_sites(4, rows=0)), epsilon, delta).ask(empty_cells(3000), 1)
    covered = np.mean(abs(answer.values) <= margin(answer.noises, 0.9))
    assert 0.87 < covered < (0.99 if epsilon == 1.5 else 0.93)  # Whole numbers cover a bit more.
    too_narrow = [noise.times(0.4) for noise in answer.noises]
    assert np.mean(abs(answer.values) <= margin(too_narrow, 0.9)) < 0.85


def test_the_forecast_is_what_sites_add(new_sites):
    for delta in (0, 1e-6):
        plan = shared_plan(joined(new_sites(5, rows=0), colluders=1), 1, delta)
        expected = forecast(epsilon=1, delta=delta, queries=100, sites=5, shared=True, colluders=1)
        assert plan.sd(Counts(), 0.01) == pytest.approx(expected.sd)
        assert plan.guarantee().fallback_epsilon == pytest.approx(expected.fallback_epsilon)


def test_unlike_sites_in_any_order_share_the_largest_scale(frame, schema, new_sites):
    people = {"notion": "example", "person": "id", "max_rows": 5}
    rows = frame[:50].assign(id=np.arange(50) // 5)
    sites = [
        *new_sites(2, rows=100),
        privdl.Site(rows, schema, privdl.Budget(1e4), privacy=people),
        *new_sites(1, rows=10, privacy={"notion": "example", "neighbours": "replace-one"}),
        *new_sites(1),
    ]
    asked = joined(sites, colluders=1)[3::-1]
    answer = shared_plan(asked, [5000, 4000, 5000, 5000]).ask(Sum((Column("age"),)), 1)
    assert answer.noises[0].scale == pytest.approx(5 * 100 / 4000)
    assert answer.noises[0].shape == pytest.approx(4 / 3)
    truth = sum(frame.age[:stop].sum() for stop in (100, 50, 10))
    assert answer.values[0] == pytest.approx(truth, abs=4)
    assert [site.ledger.spent()[0] for site in sites] == [5000, 5000, 4000, 5000, 0]


def test_a_result_states_both_guarantees(new_sites):
    sites = joined(new_sites(4))
    found = privdl.count(sites, where="ward=2", epsilon=1, shared=True)
    assert "epsilon 1 if at most 1 member colludes with an analyst, otherwise 3.47" in str(
        found.guarantee
    )
    assert privdl.count(sites, epsilon=1).guarantee.shared is None
    assert both_guarantees(1, 9, 2 * 11**0.5).endswith("collude with an analyst, otherwise 6.64")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", protocols())
def test_a_protocol_shares_noise_or_refuses_free(new_sites, frame, name, tmp_path):
    sites, protocol = joined(new_sites(rows=900)), protocols()[name]()
    try:
        protocol.check(sites[0].schema)
    except InputError:
        pytest.skip("It needs another kind of table.")
    assert protocol.totals_only == (f" {name}" in NEEDS_OWN_ANSWERS.partition("use")[2])
    if not protocol.totals_only:
        heads = [site.ledger.head() for site in sites]
        with pytest.raises(InputError, match=f"{name} needs each site's own answers"):
            protocol.fit(sites, 1, shared=True)
        assert [site.ledger.head() for site in sites] == heads
        return
    model = protocol.fit(sites, 50, shared=True, holdout=0.2)
    assert (model.predict(frame) == frame.ill).mean() > 0.68
    model.save(tmp_path / "model.json")
    assert privdl.Model.read(tmp_path / "model.json").guarantee.shared.colluders == 1
    assert privdl.evaluate(model, sites, epsilon=5, shared=True).guarantee.shared


def test_sites_that_cannot_share_are_refused_free(new_sites, frame, schema):
    four, other, loner = joined(new_sites(4)), joined(new_sites()), new_sites(1)
    refusals = [
        (four[:2], "at least 3 sites, not 2"),
        (four[:1], "at least 3 sites, not 1"),
        (four + loner, "has joined no roster"),
        (four + other, "different rosters"),
        ([*four, privdl.ExactSite(frame, schema)], "has joined no roster"),
    ]
    heads = [site.ledger.head() for site in four]
    for sites, cause in refusals:
        with pytest.raises(InputError, match=cause):
            privdl.count(sites, epsilon=1, shared=True)
    assert [site.ledger.head() for site in four] == heads


def test_a_shared_plan_gives_no_site_s_own_answer(new_sites):
    plan = shared_plan(joined(new_sites(rows=0)), 1)
    for call in (lambda: plan.ask_each(Counts(), 1), lambda: plan.run(None, None, 1)):
        with pytest.raises(InputError, match="only totals"):
            call()


@pytest.mark.parametrize("replies", [["AAAA"], ["?"], ["A" * 22 + "==", "A" * 11 + "="], []])
def test_a_malformed_reply_is_no_total(replies):
    assert unmasked(["A" * 22 + "=="], 1).tolist() == [0]
    with pytest.raises(PlanLost, match="did not cancel"):
        unmasked(replies, 1)


@pytest.mark.parametrize("delta", [0, 1e-6])
def test_a_study_says_what_one_shared_call_assumes(new_sites, delta):
    study = privdl.Study(sites := joined(new_sites()), 1, delta)
    privdl.count(study, share=0.5)
    assert study.to_dict()["shared"] is None
    privdl.count(study, share=0.25, shared=True)
    fallback = sites[0].status().sharing["fallback_epsilon"]
    assert study.to_dict()["shared"]["fallback_epsilon"] == pytest.approx(fallback)
    assert "shared in 1 call(s): epsilon 1 if at most 1 member" in repr(study)
    assert study.to_frame()["shared"].tolist() == [False, True]
