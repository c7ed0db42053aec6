"""A restored or copied ledger does not spend twice."""

import base64
import random
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import pytest

import privdl
from privdl import Budget, BudgetExceeded, InputError, LedgerError, Site
from privdl.audit import audit
from privdl.errors import PlanLost
from privdl.queries import Counts
from privdl.queries.plan import PlanRequest


@pytest.fixture
def make(tmp_path, frame, schema):
    def site(epsilon=1, delta=0, **terms):
        return Site.create(tmp_path / "site", frame[:50], schema, Budget(epsilon, delta), **terms)

    return site


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Move to the machine of this name, which has its own state folder."""
    return lambda name: monkeypatch.setenv("PRIVDL_STATE_DIR", str(tmp_path / f"state-{name}"))


def copy_of(site, place):
    return Site.open(shutil.copytree(site.address, place))


def spend(site, epsilon, analyst="ann"):
    return privdl.count(site, epsilon=epsilon, analyst=analyst)


def refused(site):
    head = site.receipt()
    with pytest.raises(LedgerError, match="site recover"):
        spend(site, 0.001)
    assert site.receipt() == head and site.status().left.epsilon == 0


def test_a_copy_is_refused_until_it_pays_for_what_it_lacks(make, tmp_path):
    spend(site := make(), 0.1)
    old = copy_of(site, tmp_path / "old")
    lost = spend(site, 0.2).guarantee.plan
    spend(site, 0.3, "bob")
    refused(old)
    assert old.recover().spent.epsilon == 0.6
    assert (old.ledger.own("ann")[0], old.ledger.own("bob")[0]) == (Fraction("0.3"),) * 2
    assert [each.lost_to for each in old.plans("ann", lost)] == ["recovery"]
    with pytest.raises(PlanLost):
        PlanRequest.of(old, 0.2, plan=lost, analyst="ann").reserve()
    with pytest.raises(BudgetExceeded):
        spend(old, 0.41)
    spend(old, 0.1)
    refused(site)
    assert site.recover().spent.epsilon == site.recover().spent.epsilon == 0.7
    assert (audit(site).epsilon, audit(site).findings) == (0.7, [])


def test_a_moved_site_spends_on(make, tmp_path):
    spend(make(), 0.1)
    spend(site := Site.open(shutil.move(tmp_path / "site", tmp_path / "moved")), 0.2)
    assert (audit(site).epsilon, audit(site).findings, audit(site).accounts[0].notes) == (
        0.3,
        [],
        [],
    )


def test_a_backup_from_the_middle_of_a_plan_cannot_finish_or_refund_it(make, tmp_path):
    site = make()
    begun, unasked = (PlanRequest.of(site, 0.4, plan=name).reserve() for name in "ab")
    first = begun.ask(Counts(), 0.5).values
    site.backup(tmp_path / "old")
    begun.ask(Counts(), 0.5)
    unasked.ask(Counts(), 1)
    refused(old := Site.open(tmp_path / "old"))
    old.recover()
    again = PlanRequest.of(old, 0.4, plan="a").reserve()
    assert again.ask(Counts(), 0.5).values == first
    with pytest.raises(PlanLost):
        again.ask(Counts(), 0.5)
    old.ledger.cancel("b", "")
    assert old.status().spent.epsilon == 0.8


def test_a_backup_from_the_middle_of_a_sum_cannot_draw_it_again(make, tmp_path, monkeypatch):
    site = make()
    monkeypatch.setattr(site, "_turns", lambda plan: site.backup(tmp_path / "old"))
    spend(site, 0.1)
    refused(Site.open(tmp_path / "old"))


def test_recovery_closes_a_used_up_plan_that_has_an_unanswered_step(make, monkeypatch):
    site = make()
    ((_, grant),) = PlanRequest.of(site, 1).reserve().members
    with monkeypatch.context() as crashing, pytest.raises(ZeroDivisionError):
        crashing.setattr(site, "_turns", lambda plan: 1 / 0)
        site.ask(grant, "0", Counts(), 0.9)
    site.ask(grant, "1", Counts(), 0.1 - 1e-12)
    site.recover()  # As after a rollback that nothing noticed: step 0 may have been answered.
    with pytest.raises(PlanLost):
        site.ask(grant, "0", Counts(), 0.9)


def test_a_crash_that_leaves_the_record_behind_stops_nothing(make, state, tmp_path):
    spend(site := make(), 0.1)
    shutil.copytree(state, tmp_path / "behind")
    spend(site, 0.1)
    shutil.copytree(tmp_path / "behind", state, dirs_exist_ok=True)
    spend(Site.open(site.address), 0.1)


def test_a_running_process_remembers_when_the_record_is_restored_too(make, state, tmp_path):
    spend(site := make(), 0.1)
    shutil.copytree(state, tmp_path / "old state")
    shutil.copy(tmp_path / "site/ledger.sqlite", tmp_path / "old ledger")
    spend(site, 0.2)
    shutil.copytree(tmp_path / "old state", state, dirs_exist_ok=True)
    shutil.copy(tmp_path / "old ledger", tmp_path / "site/ledger.sqlite")
    refused(site)
    refused(custodians := Site.open(site.address))
    assert custodians.recover().spent.epsilon == 0.3
    spend(site, 0.1)


def test_a_receipt_stops_a_site_that_was_restored_on_another_machine(make, machine, tmp_path):
    spend(site := make(), 0.1)
    old, early = copy_of(site, tmp_path / "old"), site.signed_receipt("ann")
    spend(site, 0.2)
    late = site.signed_receipt("ann")
    machine("new")
    spend(old, 0.05, "bob")
    assert "started anew" in audit(old).accounts[0].notes[0]
    other = Site.create(tmp_path / "other", *_table(site), Budget(1)).signed_receipt("ann")
    forged = ("", "é", site.receipt(), other, f"9{late}", late[:-1], late.replace(".", "..", 2))
    for harmless in (early, *forged):
        old.check_receipt(harmless)
    with pytest.raises(LedgerError, match="site recover"):
        old.check_receipt(late)
    refused(Site.open(old.address))
    assert old.recover().spent.epsilon == 0.35
    old.check_receipt(late)
    spend(old, 0.1)


def _table(site):
    return site._current()[1], site.schema


def test_a_receipt_shows_nothing_to_its_holder(make):
    spend(site := make(), 0.1, "robert")
    token = base64.urlsafe_b64decode(site.signed_receipt("ann").rpartition(".")[2])
    assert b"robert" not in token
    for start in range(len(token)):
        with suppress(zlib.error):
            assert b"robert" not in zlib.decompressobj().decompress(token[start:])


def test_without_a_place_for_the_record_a_site_spends_and_its_audit_says_so(
    make, machine, tmp_path
):
    (tmp_path / "state-blocked").touch()
    machine("blocked")
    spend(site := make(), 0.1)
    spend(site, 0.1)
    assert sum("could not be kept" in note for note in audit(site).accounts[0].notes) == 1


def test_a_damaged_record_is_not_taken_for_none(make, state):
    site = make()
    next(state.glob("ledgers/*.sqlite")).write_bytes(b"damaged" * 200)
    with pytest.raises(LedgerError, match="delete it"):
        spend(site, 0.1)
    assert "delete it" in site.status().stopped


def test_opening_a_wrongly_restored_ledger_deletes_no_rows(make, frame, tmp_path):
    site, file = make(100), tmp_path / "site/ledger.sqlite"
    old = file.read_bytes()
    site.update(frame[50:70], append=True)
    new = file.read_bytes()
    file.write_bytes(old)
    refused(Site.open(site.address))
    file.write_bytes(new)
    assert spend(Site.open(site.address), 50).value == 70


def test_racing_copies_share_one_budget(make, tmp_path):
    def attempt(site):
        with suppress(LedgerError, BudgetExceeded):
            return spend(site, 0.6)

    site = make()
    copies = [copy_of(site, tmp_path / str(i)) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(answer is not None for answer in pool.map(attempt, copies)) == 1


@pytest.mark.parametrize("seed", [0])
def test_whatever_is_copied_and_recovered_the_balance_is_what_was_spent(make, tmp_path, seed):
    rng, sites, total = random.Random(seed), [make(100)], 0
    for step in range(45):
        site = rng.choice(sites)
        if rng.random() < 0.15:
            sites.append(copy_of(site, tmp_path / str(step)))
            continue
        site.recover()
        spend(site, 0.5)
        total += 0.5
        assert site.status().spent.epsilon == total
    assert (audit(site).epsilon, audit(site).findings) == (total, [])


@pytest.mark.parametrize("composition", ["sum", "tight"])
def test_copies_that_spent_apart_are_added_up_and_may_stop_the_site(
    make, machine, tmp_path, composition
):
    machine("a")
    other = copy_of(site := make(1, 1e-6, composition=composition), tmp_path / "other")
    spend(site, 0.9)
    machine("b")
    spend(other, 0.8)
    machine("a")
    assert other.recover().spent.epsilon == 1.7
    with pytest.raises(BudgetExceeded, match="answers no more"):
        spend(other, 0.001)
    assert audit(other).epsilon == 1.7 and "answers no more" in audit(other).findings[0]


def test_a_backup_is_whole_and_never_replaces_anything(make, tmp_path):
    def busy():
        for _ in range(8):
            spend(site, 0.01)

    site = make()
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(busy)
        for i in range(3):
            site.backup(tmp_path / f"copy{i}")
        work.result()
    for i in range(3):
        assert Site.open(tmp_path / f"copy{i}").recover().spent.epsilon == 0.08
        assert audit(tmp_path / f"copy{i}").findings == []
    for place in ("copy0", "site", "site/inner"):
        with pytest.raises(InputError):
            site.backup(tmp_path / place)
