"""The ledger's arithmetic and refusals, in worked cases on a ledger with no site."""

import hashlib
import shutil
import sqlite3
from dataclasses import replace
from fractions import Fraction as F

import numpy as np
import pytest

from privdl import Budget, BudgetExceeded, InputError, LedgerError
from privdl.core.budget import Charge
from privdl.core.gaussian import gaussian_delta
from privdl.core.ledger import CoreLedger, answers, custody, draws, packing, records, studies
from privdl.core.ledger.checkpoints import Checkpoint
from privdl.core.ledger.entries import WHOLE, Joined, Raised, Recovered, Released, Totals, Tracked
from privdl.core.ledger.head_record import HeadRecord, holding, path_of
from privdl.core.ledger.recovery import recovered
from privdl.core.ledger.storage import FileStorage
from privdl.core.oracle import Grant, Portion, Request
from privdl.core.privacy_filters import FILTERS, Spent
from privdl.core.roster import Roster, SharedStep
from privdl.errors import PlanLost, SiteStopped
from privdl_mechanisms import GaussianMechanism, LaplaceMechanism
from privdl_mechanisms.local import LocalRound

D, SECRET = F(1, 10**6), "ab" * 32


def new(path=None, **terms):
    return CoreLedger.create(path, "north", Budget(10, 10 * D), privacy={}, data="rows", **terms)


@pytest.fixture(autouse=True)
def statements(monkeypatch):
    """The SQL that each connection ran. None may write in a transaction that began unlocked."""
    connect, logs = sqlite3.connect, []

    def traced(*arguments, **keywords):
        logs.append(log := [])
        (db := connect(*arguments, **keywords)).set_trace_callback(log.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    yield logs
    for log in logs:
        unlocked = False
        for line in log:
            if line.startswith(("BEGIN", "COMMIT", "ROLLBACK")):
                unlocked = line == "BEGIN"
            assert not (unlocked and line.startswith(("INSERT", "DELETE", "CREATE"))), line


@pytest.fixture
def ledger():
    return new()


def plan(name="p", epsilon=1, delta=0, analyst="ann", **more):
    noise = "gaussian" if delta else "laplace"
    return Request(plan=name, budget=Budget(epsilon, delta), noise=noise, analyst=analyst, **more)


def call(name, share, study="s"):
    return plan(name, within=Portion(study=study, share=share))


def release(ledger, mechanism, step="0", name="p", **more):
    """The entry of a new step."""
    seen = []
    given = {"query": "q", "data": "rows", "compute": lambda e: seen.append(e) or np.zeros(1)}
    ledger.release(name, step, "ann", mechanism=mechanism, **given | more)
    return seen[0]


def read(ledger, look_up, *keys):
    with ledger.transaction(write=False) as db:
        return look_up(db, *keys)


def edit(ledger, statement):
    with ledger.storage.connect() as db:
        db.execute(statement)


def unfinished(ledger):
    return read(ledger, lambda db: [plan for (plan,) in db.execute("SELECT plan FROM unfinished")])


def roster(size, colluders):
    members = [{"name": str(i), "key": f"{i:064x}"} for i in range(size)]
    return Roster(members=members, colluders=colluders)


def test_an_analysts_sums_follow_reservations_and_refunds(ledger):
    for request in (plan("a", 1, D), plan("b", 2, 3 * D), plan("c", 4, D, "bo")):
        ledger.reserve(request)
    assert read(ledger, records.own, "ann") == (3, 4 * D) and unfinished(ledger) == [*"abc"]
    ledger.cancel("a", "ann")
    assert read(ledger, records.own, "ann") == (2, 3 * D) and unfinished(ledger) == [*"bc"]
    assert read(ledger, records.own, "cy") == (0, 0)
    assert read(ledger, records.spent) == Spent(6, 4 * D)
    with pytest.raises(BudgetExceeded, match=r"^north, ann's share: 1 of epsilon"):
        ledger.reserve(plan("d", 2, allowance=Budget(3)))
    with pytest.raises(BudgetExceeded, match=r"^north: 4 of epsilon"):
        ledger.reserve(plan("d", 5, allowance=Budget(30)))
    for refused in (lambda: ledger.cancel("c", "ann"), lambda: ledger.charge("c", "ann")):
        with pytest.raises(InputError, match="another analyst"):
            refused()
    with pytest.raises(InputError, match="No plan"):
        ledger.charge("a", "ann")


def test_a_quote_and_a_repeat_write_nothing(ledger):
    head = ledger.head()
    assert ledger.quote(plan()) == Charge("laplace", 1) and ledger.head() == head
    ledger.reserve(plan())
    head = ledger.head()
    assert ledger.reserve(plan()) == Charge("laplace", 1) and ledger.head() == head
    for other in (plan(epsilon=2), plan(study=True), call("p", 0.5)):
        with pytest.raises(InputError, match="other terms"):
            ledger.reserve(other)


def test_steps_are_rounded_up_to_whole_parts(ledger):
    ledger.reserve(plan())
    used = [release(ledger, LaplaceMechanism(3.0, 1), step).used for step in "ab"]
    assert used == [333333333333333334, 666666666666666668]
    with pytest.raises(BudgetExceeded):
        release(ledger, LaplaceMechanism(3.0, 1), "c")


def test_entities_are_handed_out_in_ranges_that_never_overlap(ledger):
    ledger.reserve(plan(), entities=7)
    entries = [release(ledger, LocalRound(1.0, count), str(count)) for count in (2, 0, 1)]
    assert [entry.entities for entry in entries] == [(0, 2), (2, 2), (2, 3)]
    assert entries[2].used == 3 * WHOLE // 7 + 1
    for costly in (LocalRound(1.0, 5), LocalRound(0.99, 1)):
        with pytest.raises(BudgetExceeded):
            release(ledger, costly, "more")
    with pytest.raises(PlanLost, match="another query"):
        release(ledger, LocalRound(1.0, 3), "1")
    repeated = {"query": "q", "data": "rows", "mechanism": LocalRound(1.0, 1), "compute": None}
    assert ledger.release("p", "1", "ann", **repeated) == [0]
    assert release(ledger, LocalRound(1.0, 4), "last").used == WHOLE


@pytest.mark.parametrize(
    ("request_", "entities", "mechanism"),
    [
        (plan(), 0, GaussianMechanism(1000.0, 1)),
        (plan(delta=D), 0, LaplaceMechanism(1000.0, 1)),
        (plan(), 0, LocalRound(1.0, 1)),
        (plan(), 9, LocalRound(9.0, None)),
        (plan(study=True), 0, LaplaceMechanism(9.0, 1)),
    ],
)
def test_a_step_of_another_kind_than_its_plan_is_refused(ledger, request_, entities, mechanism):
    ledger.reserve(request_, entities)
    with pytest.raises(InputError, match=r"another kind|no steps of its own"):
        release(ledger, mechanism)


def test_noise_sized_for_another_charge_is_refused(ledger):
    ledger.reserve(plan())
    with pytest.raises(InputError, match="changed while"):
        release(ledger, LaplaceMechanism(9.0, 1), charge=Charge("laplace", F(2)))


def test_an_open_plan_stops_when_a_declaration_passes_the_budget(ledger):
    ledger.reserve(plan())
    custody.declare(ledger, "", [], Charge("laplace", F(9)))
    release(ledger, LaplaceMechanism(9.0, 1))
    custody.declare(ledger, "", [], Charge("laplace", D))
    with pytest.raises(BudgetExceeded, match="More than the budget"):
        release(ledger, LaplaceMechanism(9.0, 1), "1")


def test_calls_divide_a_study_and_give_back_what_they_do_not_use(ledger):
    assert ledger.reserve(plan("s", study=True), entities=9).entities == 0
    assert unfinished(ledger) == []
    charges = [ledger.reserve(call(*each)) for each in (("a", 0.25), ("b", 0.5))]
    assert charges == [Charge("laplace", F(1, 4)), Charge("laplace", F(1, 2))]
    with pytest.raises(BudgetExceeded, match=r"0.25 of the study is left.*share <= 0.25"):
        ledger.reserve(call("c", 0.3))
    for other in (call("a", 0.2), call("a", 0.25, "t"), plan("a")):
        with pytest.raises(InputError, match="other terms"):
            ledger.reserve(other)
    ledger.cancel("a", "ann"), ledger.cancel("s", "ann")
    assert read(ledger, studies.used, "s") == F(1, 2) and read(ledger, records.spent) == Spent(1)
    assert read(ledger, records.own, "ann") == (1, 0)
    ledger.reserve(call("c", 0.5))
    with pytest.raises(BudgetExceeded, match="used up"):
        ledger.reserve(call("d", 1e-9))
    for study in ("b", "none"):
        with pytest.raises(InputError, match="No study"):
            ledger.reserve(call("d", 0.1, study))


def test_a_share_holds_that_part_of_epsilon_and_delta_or_of_mu_squared():
    assert studies.part_of(Charge("laplace", F(2), D), F(1, 4)) == Charge("laplace", F(1, 2), D / 4)
    part = studies.part_of(whole := Charge.of("gaussian", F(2), D), F(1, 4))
    assert (part.mu_squared, part.delta) == (whole.mu_squared / 4, D)
    assert 0.999 * D < gaussian_delta(float(part.mu_squared) ** 0.5, float(part.epsilon)) <= D
    assert studies.part_of(whole, F(1)) == whole


def test_a_budget_is_only_raised_and_only_under_the_sum(ledger):
    head = ledger.head()
    custody.raise_budget(ledger, Budget(10, 10 * D))
    for lower in (Budget(9, 20 * D), Budget(20, 9 * D)):
        with pytest.raises(InputError, match="only be raised"):
            custody.raise_budget(ledger, lower)
    assert ledger.head() == head
    custody.raise_budget(ledger, Budget(11, 10 * D))
    assert read(ledger, records.budget) == Budget(11, 10 * D)
    with pytest.raises(InputError, match="composition is sum"):
        custody.raise_budget(new(composition="tight"), Budget(20, 20 * D))
    with pytest.raises(InputError, match="composition must be"):
        new(composition="loose")


def test_totals_take_the_worse_of_each_field():
    one = Totals(budget=Budget(2), own={"a": (1, 4), "b": (1, 1)}, recoveries=3, sharing=(5, 2))
    two = Totals(budget=Budget(1), own={"a": (2, 3), "c": (0, 0)}, spent=Spent(1), sharing=(4, 1))
    own = {"a": (2, 4), "b": (1, 1), "c": (0, 0)}
    both = replace(one, own=own, spent=Spent(1), sharing=(5, 1))
    assert one.at_least(two) == both == two.at_least(one)
    assert two.after(Joined(roster=roster(9, 3))).sharing == (6, 1)
    assert two.after(Joined()) == two and two.recoveries == 0
    assert two.after(Raised(budget=Budget(3))) == replace(two, budget=Budget(3))


def test_totals_add_what_another_copy_charged(ledger):
    ledger.reserve(plan("p", 2, 3 * D))
    here = Totals(budget=Budget(9), spent=Spent(1, D), own={"ann": (1, D)})
    added = here.plus(FILTERS["sum"], read(ledger, records.standing, "p"))
    assert (added.spent, added.own) == (Spent(3, 4 * D), {"ann": (3, 4 * D)})
    again = added.plus(FILTERS["sum"], Recovered(before=here, totals=added, trails=()))
    assert (again.spent, again.own) == (Spent(5, 7 * D), {"ann": (5, 7 * D)})


def test_a_recovery_pays_only_for_a_trail_whose_last_charge_it_names():
    totals = Totals(budget=Budget(1))
    entry = Recovered(before=totals, totals=totals, trails=(("a",), ("b", "c")))
    assert entry.pays(("x", "y", "b")) and not entry.pays(("a", "b", "c", "x"))


def test_a_checkpoint_names_recent_charges_and_ever_fewer_old_ones(ledger):
    for i in range(110):
        ledger.reserve(plan(str(i), 0.01, analyst=str(i)))
    ledger.cancel("109", "109")
    point = ledger.guard.checkpoint()
    assert list(point.charges) == [*range(4, 12, 4), *range(12, 62, 2), *range(62, 112)]
    assert [each.plan for each in point.plans] == list(map(str, range(90, 109)))
    assert point.rank == (0, 113) and point.trail[-1] == point.trail[0] == ledger.head()[:12]
    assert point.charges[111][0] == point.charges[110][1]
    shown = Checkpoint.of_receipt(SECRET, receipt := point.signed(SECRET, "3"))
    assert list(shown.totals.own) == [*map(str, range(10, 110)), "3"] and not shown.plans
    assert receipt.startswith("0.113.gAAAAAAAAAAA")  # Its time is 0.
    assert Checkpoint.of_receipt(SECRET, "1" + receipt[1:]) is None
    assert Checkpoint.of_receipt("cd" * 32, receipt) is None
    assert Checkpoint.before(ledger.terms).rank == (0, 0)


@pytest.mark.parametrize(
    ("damage", "look_up"),
    [
        ("DELETE FROM entries WHERE seq > 1", [records.loaded]),
        ("DELETE FROM entries", [records.budget]),
        ("UPDATE entries SET kind = 'answered' WHERE seq = 4", [records.spent]),
        ("UPDATE entries SET kind = 'answered' WHERE seq = 5", [records.last_step, "p"]),
        ("UPDATE entries SET plan = 'x' WHERE seq = 4", [records.standing, "x"]),
        ("UPDATE entries SET step = 'x' WHERE seq = 5", [records.step, Released, "p", "x"]),
        ("UPDATE entries SET hash = 'x' WHERE seq = 3", [records.spent]),
        ("UPDATE entries SET body = '{}' WHERE seq = 4", [records.standing, "p"]),
    ],
)
def test_an_entry_that_is_filed_wrongly_is_damage(ledger, damage, look_up):
    ledger.reserve(plan("first")), ledger.reserve(plan())
    release(ledger, LaplaceMechanism(9.0, 1))
    edit(ledger, "DELETE FROM entries WHERE kind = 'answered'")
    edit(ledger, damage)
    with pytest.raises(LedgerError, match="damaged"):
        read(ledger, *look_up)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 0", "format 0"),
        ("PRAGMA user_version = 3", "format 3"),
        ("DELETE FROM entries", "lost its terms"),
    ],
)
def test_a_ledger_of_unknown_format_or_terms_does_not_open(ledger, damage, message):
    edit(ledger, damage)
    with pytest.raises(LedgerError, match=message):
        CoreLedger(ledger.storage)


def test_a_new_ledger_is_private_tracked_and_replaces_nothing(tmp_path):
    ledger = new(path := tmp_path / "ledger")
    record = path_of(ledger.terms.ledger)
    assert (path.stat().st_mode & 0o777, record.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert len(ledger.terms.ledger) == 32 and not ledger.terms.simulated
    assert ledger.guard.track() is None and ledger.guard.recover(write=True) is None
    record.unlink()
    assert ledger.guard.track().kept and read(ledger, records.newest, Tracked, "1").kept
    with pytest.raises(InputError, match="Cannot create"):
        new(path)
    new(tmp_path / "other")
    (tmp_path / "other").replace(path)
    with pytest.raises(LedgerError, match="replaced while in use"):
        ledger.head()


def test_equal_answers_are_stored_under_different_digests(ledger):
    ledger.reserve(plan())
    for step in "ab":
        release(ledger, LaplaceMechanism(9.0, 1), step)
    rows = read(ledger, lambda db: db.execute("SELECT answer FROM answers").fetchall())
    bare = packing.pack_answer(np.zeros(1))
    assert rows[0] != rows[1] and len(rows[0][0]) == len(bare) + 16
    assert answers.digest("a", b"b") == hashlib.sha256(b"ab").hexdigest()[:32]
    assert [answers.is_whole(text) for text in ("[1]", "[1", "1")] == [True, False, False]


def test_a_damaged_list_or_stream_is_not_read(ledger):
    with ledger.transaction(write=True) as db:
        packed = packing.pack_query(db, str(list(range(99))).replace(" ", ""))
        for damage in ("UPDATE lists SET list = '[1]'", "DELETE FROM lists"):
            db.execute(damage)
            with pytest.raises(LedgerError, match="damaged"):
                packing.unpack_query(db, packed)
    with pytest.raises(LedgerError, match="damaged"):
        packing.unpack_answer(b"Fx")


def test_a_draw_needs_its_charge_its_roster_and_its_ledger(ledger):
    charge, joined = ledger.reserve(plan()), roster(3, 1)
    grant = Grant(site="", plan="p", analyst="ann", charge=charge, privacy={}, private=True)
    terms = {"scale": 9, "parts": 2, "own_scale": 1, "unit": 1, "length": 1}
    shared = SharedStep(roster=joined.fingerprint, participants=(0, 1, 2), **terms)

    def draw(step="0", charge=charge, data="rows", compute=lambda: ("nonce", b"")):
        given = {"query": "q", "data": data, "charge": charge, "compute": compute}
        mechanism = LaplaceMechanism(9.0, 1)
        return draws.draw(ledger, grant, step, mechanism=mechanism, shared=shared, **given)

    def mask(step="0"):
        return draws.mask(ledger, grant, step, ["nonce"], lambda *_: "reply")

    for other in (None, roster(3, 0)):
        draws.join(ledger, other)
        with pytest.raises(InputError, match="no longer in the roster"):
            draw()
    draws.join(ledger, joined)
    with pytest.raises(InputError, match="changed while"):
        draw(charge=Charge("laplace", F(2)))
    with pytest.raises(ZeroDivisionError):
        draw(compute=lambda: 1 / 0)
    with pytest.raises(InputError, match="has no draw"):
        mask()
    with pytest.raises(PlanLost, match="data changed"):
        draw(data="other rows")
    edit(ledger, "DELETE FROM unfinished")
    assert (draw(), unfinished(ledger), mask(), draw(compute=None)) == (
        "nonce",
        ["p"],
        "reply",
        "nonce",
    )
    assert not read(ledger, lambda db: db.execute("SELECT * FROM draws").fetchall())
    release(ledger, LaplaceMechanism(9.0, 1), "plain")
    for step in ("plain", "none"):
        with pytest.raises(InputError, match="not drawn for sharing"):
            mask(step)
    with pytest.raises(LedgerError, match="replaced while in use"):
        draw("1", compute=lambda: edit(ledger, "DELETE FROM entries WHERE step = '1'") or ("", b""))
    draw("2")
    custody.declare(ledger, "", [], None)
    with pytest.raises(BudgetExceeded, match="cost is unknown"):
        mask("2")


def reopened(path):
    """As by another process, which remembers nothing."""
    return CoreLedger(FileStorage(path))


def recorded(ledger):
    with holding(ledger.terms.ledger, write=False) as record:
        return record.checkpoint and record.checkpoint.head


@pytest.mark.parametrize("on_disk", [False, True])
def test_reading_takes_no_write_lock(tmp_path, statements, on_disk):
    ledger = new(tmp_path / "ledger" if on_disk else None)
    ledger.reserve(plan())
    for log in statements:
        log.clear()
    CoreLedger(ledger.storage), ledger.quote(plan("q")), ledger.charge("p", "ann"), ledger.loaded()
    ledger.head(), draws.pinned(ledger), ledger.guard.recover(write=False)
    ledger.guard.show(ledger.guard.checkpoint())
    ledger.guard.show(replace(ledger.guard.checkpoint(), ledger="another", head="unknown"))
    assert {line for log in statements for line in log if "BEGIN" in line} == {"BEGIN"}


def test_the_head_record_follows_each_charge_and_answer(tmp_path):
    ledger = new(tmp_path / "ledger")
    assert recorded(ledger) == ledger.head()
    ledger.reserve(plan())
    assert recorded(ledger) == (reserved := ledger.head())
    with pytest.raises(ZeroDivisionError):
        release(ledger, LaplaceMechanism(9.0, 1), compute=lambda _: 1 / 0)
    ledger.quote(plan("q"))
    assert recorded(ledger) == reserved != ledger.head()
    assert ledger.guard.track() is None and recorded(ledger) == ledger.head()
    release(ledger, LaplaceMechanism(9.0, 1))
    assert recorded(ledger) == ledger.head()
    (record := path_of(ledger.terms.ledger)).unlink()
    ledger.quote(plan("q"))
    assert not record.exists()
    ledger.reserve(plan())  # A repeat writes no entry, so it starts no record.
    assert recorded(ledger) is None
    ledger.reserve(plan("q"))
    assert recorded(ledger) == ledger.head() and read(ledger, records.newest, Tracked, "1").kept


@pytest.mark.parametrize("witness", ["record", "own charge", "checkpoint", "receipt"])
def test_each_witness_alone_stops_a_restored_ledger_until_it_pays(tmp_path, witness):
    ledger = new(path := tmp_path / "ledger")
    shutil.copy(path, tmp_path / "backup")
    (writer := ledger if witness == "own charge" else reopened(path)).reserve(plan())
    point = (ledger if witness == "checkpoint" else reopened(path)).guard.checkpoint()
    shutil.copy(tmp_path / "backup", path)
    if witness != "record":
        path_of(writer.terms.ledger).unlink()
    if witness == "receipt":
        with pytest.raises(SiteStopped):
            reopened(path).guard.show(point)
    for handle in (ledger, reopened(path)):
        with pytest.raises(SiteStopped):
            handle.reserve(plan("q"))
    head = ledger.head()
    assert ledger.guard.recover(write=False).spent == Spent(1) and ledger.head() == head
    shutil.copy(path, tmp_path / "stopped")
    entry = (handle := reopened(path)).guard.recover(write=True)
    assert (entry.spent, entry.totals.recoveries) == (Spent(1), 1)
    assert [(each.plan, each.state, each.steps) for each in entry.missing] == [("p", "lost", 0)]
    assert recorded(ledger) == ledger.head() and read(ledger, records.own, "ann") == (1, 0)
    assert not read(ledger, lambda db: db.execute("SELECT * FROM receipts").fetchall())
    ledger.guard.show(point)
    with pytest.raises(PlanLost):
        ledger.reserve(plan())
    assert ledger.quote(plan("q", 9)).epsilon == 9
    shutil.copy(tmp_path / "stopped", path)
    edit(ledger, "DELETE FROM receipts")
    path_of(ledger.terms.ledger).unlink()
    with pytest.raises(SiteStopped):  # The handle remembers its own recovery.
        handle.reserve(plan("q"))


def test_an_entry_is_frozen_and_one_that_could_not_be_read_back_is_not_written():
    ledger, names = new(), dict.fromkeys(("plan", "step", "query", "data"), "")
    before = ledger.head()
    with pytest.raises(InputError, match="cannot hold"), ledger.transaction(write=True) as db:
        records.append(db, Released(**names, noise="local", scale=np.nan, sensitivity=1, used=0))
    assert ledger.head() == before
    with pytest.raises(AttributeError):
        Tracked(kept=True).kept = False


def copy_at(position, epsilon, *named):
    """The checkpoint of another copy, whose trail ends with the last of `named`."""
    totals = Totals(budget=Budget(10), spent=Spent(F(epsilon)))
    return Checkpoint("", position, named[-1], totals, answers=named[:-1])


def recover(ledger, *lacking):
    here = ledger.guard.checkpoint().totals
    return read(ledger, recovered, FILTERS["sum"], here, lacking, HeadRecord())


@pytest.mark.parametrize(("named", "epsilon"), [("ab", 5), ("a", 7), ("xy", 7)])
def test_an_earlier_recovery_is_added_unless_the_other_copy_holds_all_it_paid_for(
    ledger, named, epsilon
):
    before, trails = Totals(budget=Budget(10)), (tuple("xya"), tuple("xyb"))
    with ledger.transaction(write=True) as db:
        totals = replace(before, spent=Spent(F(2)))
        records.append(db, Recovered(before=before, totals=totals, trails=trails))
    assert recover(ledger, copy_at(9, 5, *named, "z")).spent.epsilon == epsilon


def test_a_line_of_copies_is_paid_once_and_a_branch_again(ledger):
    older, newer, branch = copy_at(3, 1, "a"), copy_at(5, 3, "a", "b"), copy_at(4, 2, "c")
    entry = recover(ledger, older, newer)
    assert (entry.spent.epsilon, entry.trails) == (3, (newer.trail,))
    assert recover(ledger, older, branch, newer).spent.epsilon == 5


def test_a_recovery_adds_each_later_plan_once_and_a_call_only_without_its_study(ledger):
    ledger.reserve(plan("s", 4, study=True))
    after_study = ledger.head()[:12]
    for request in (call("a", 0.5), plan(), plan("refunded", 2)):
        ledger.reserve(request)
    ledger.cancel("refunded", "ann"), release(ledger, LaplaceMechanism(9.0, 1))
    assert recover(ledger, copy_at(9, 20, "z")).spent.epsilon == 20 + 4 + 1
    assert recover(ledger, copy_at(9, 20, after_study, "z")).spent.epsilon == 20 + 2 + 1


def test_a_step_puts_its_plan_under_way_and_a_replay_does_not(ledger):
    ledger.reserve(plan())
    given = {"query": "q", "data": "rows", "mechanism": LaplaceMechanism(9.0, 1)}
    for expected in (["p"], []):
        edit(ledger, "DELETE FROM unfinished")
        ledger.release("p", "0", "ann", compute=lambda _: "answer", **given)
        assert unfinished(ledger) == expected
    assert not read(
        ledger, lambda db: db.execute("SELECT 1 FROM entries WHERE body LIKE '%null%'").fetchall()
    )


def test_queries_and_answers_come_back_as_they_were_packed(ledger):
    lists = [str(list(range(start, 99))).replace(" ", "") for start in (0, 1, 2, 0)]
    with ledger.transaction(write=True) as db:
        query = " and ".join(lists) + "}"
        assert packing.unpack_query(db, packing.pack_query(db, query)) == query
        assert [len(key) for (key,) in db.execute("SELECT key FROM lists")] == [32] * 3
    assert packing.answer_as_json(packing.pack_answer(np.array([1.5, -3]))) == "[1.5, -3.0]"
    assert packing.answer_as_json(packing.pack_answer("F")) == packing.answer_as_json("F") == "F"
