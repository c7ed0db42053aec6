import copy
import json
import multiprocessing
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privdl
from privdl import Budget, BudgetExceeded, InputError, LedgerError, Site
from privdl.audit import audit
from privdl.core.oracle import Request
from privdl.sites.ledger import Ledger
from privdl_mechanisms import LaplaceMechanism


@pytest.fixture
def ledger(tmp_path):
    return Ledger.create(tmp_path / "ledger", "north", Budget(1, 1e-6), privacy={}, data="v1")


def release(ledger, step="0", compute=lambda entry: "[1]", scale=4.0, **changes):
    request = {"query": "q", "data": "v1", "mechanism": LaplaceMechanism(scale, 1)} | changes
    return ledger.release("p", step, "ann", compute=compute, **request)


@pytest.mark.parametrize("spends", [[0.05] * 20, [1 / 11] * 11, [0.1, 0.2, 0.7]])
def test_decimal_spends_fill_the_budget_and_no_more(ledger, spends):
    for number, epsilon in enumerate(spends):
        ledger.reserve(
            Request(plan=str(number), analyst="", budget=Budget(epsilon), noise="laplace")
        )
    assert 1 - 1e-12 < ledger.spent()[0] <= 1
    with pytest.raises(BudgetExceeded):
        ledger.reserve(Request(plan="more", analyst="", budget=Budget(1e-6), noise="laplace"))


def test_a_refusal_says_what_is_left_and_writes_nothing(ledger):
    ledger.reserve(Request(plan="a", analyst="", budget=Budget(0.7, 1e-6), noise="gaussian"))
    head = ledger.head()
    with pytest.raises(BudgetExceeded, match=r"north: 0.3 of epsilon is left.*<= 0.3"):
        ledger.reserve(Request(plan="b", analyst="", budget=Budget(0.5), noise="laplace"))
    with pytest.raises(BudgetExceeded, match="0 of delta is left"):
        ledger.reserve(Request(plan="b", analyst="", budget=Budget(0.1, 1e-7), noise="gaussian"))
    assert ledger.head() == head


def test_a_plan_can_be_cancelled_only_until_its_first_step(ledger):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    ledger.cancel("p", "ann")
    ledger.cancel("p", "ann")
    assert ledger.spent()[0] == 0
    with pytest.raises(InputError):
        release(ledger)
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger)
    ledger.cancel("p", "ann")
    assert ledger.spent()[0] == Fraction(1, 2)


def test_steps_cannot_cost_more_than_their_plan(ledger):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger, "0")
    with pytest.raises(BudgetExceeded):
        release(ledger, "1", scale=3.999)
    assert release(ledger, "1") == "[1]"


def test_the_charge_is_durable_before_the_answer_is_computed(ledger, tmp_path):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.25), noise="laplace"))

    def crash(entry):
        assert '"released"' in Ledger.open(tmp_path / "ledger").records()[-1][0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        release(ledger, compute=crash)
    assert release(ledger, compute=lambda entry: "[2]") == "[2]"
    assert release(ledger, compute=lambda entry: "[3]") == "[2]"


def test_only_the_same_request_is_replayed(ledger):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger)
    for change in ({"query": "other"}, {"scale": 5.0}):
        with pytest.raises(InputError):
            release(ledger, **change)
    with pytest.raises(InputError, match="another analyst"):
        ledger.reserve(Request(plan="p", analyst="bob", budget=Budget(0.5), noise="laplace"))


def test_after_a_refresh_a_plan_replays_and_takes_no_new_step(ledger):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger)
    assert release(ledger, data="v2", compute=lambda entry: "[2]") == "[1]"
    with pytest.raises(InputError, match="data changed"):
        release(ledger, "1", data="v2")


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM answers",
        "UPDATE answers SET answer = substr(answer, 1, 4)",
        "UPDATE answers SET answer = '[7]'",
    ],
)
def test_a_lost_answer_is_never_drawn_again(ledger, tmp_path, damage):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger)
    with closing(sqlite3.connect(tmp_path / "ledger")) as db, db:
        db.execute(damage)
    with pytest.raises(LedgerError, match="lost or damaged"):
        release(ledger, compute=pytest.fail)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=80),
    st.text(),
)
def test_queries_and_answers_are_stored_with_nothing_lost(numbers, text):
    (ledger := Ledger.new(1)).reserve(
        Request(plan="p", analyst="ann", budget=Budget(1), noise="laplace")
    )
    query = json.dumps([numbers, text, [numbers] * 2, numbers], separators=(",", ":"))
    for step in "0110":
        answer = release(ledger, step, lambda entry: np.array(numbers), query=query)
        assert answer.tobytes() == np.array(numbers).tobytes()
    assert [row[2:] for row in ledger.answers()] == [(query, json.dumps(numbers))] * 2


def test_a_list_that_many_queries_share_is_stored_once(ledger, tmp_path):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(1), noise="laplace"))
    table = json.dumps(np.random.default_rng(0).random(10_000).tolist(), separators=(",", ":"))
    for step in range(10):
        release(ledger, str(step), scale=11.0, query=f'{{"step":{step},"table":{table}}}')
    assert (tmp_path / "ledger").stat().st_size < len(table)
    with closing(sqlite3.connect(tmp_path / "ledger")) as db, db:
        db.execute("DELETE FROM lists")
    assert "missing or damaged" in " ".join(audit(tmp_path / "ledger").findings)


def test_plans_are_dated_to_the_minute_and_steps_not_at_all(ledger):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(0.5), noise="laplace"))
    release(ledger)
    *_, plan, step, answer = (json.loads(body) for body, _ in ledger.records())
    assert plan["time"].endswith(":00+00:00") and "time" not in step | answer


def test_a_missing_or_edited_ledger_is_never_a_fresh_budget(ledger, tmp_path):
    ledger.reserve(Request(plan="p", analyst="ann", budget=Budget(1), noise="laplace"))
    with closing(sqlite3.connect(tmp_path / "ledger")) as db, db:
        db.execute("""UPDATE entries SET body = replace(body, '"1"', '"1/2"') WHERE seq = 3""")
    with pytest.raises(LedgerError, match="edited"):
        ledger.left()
    (tmp_path / "ledger").unlink()
    with pytest.raises(LedgerError):
        ledger.left()
    assert not (tmp_path / "ledger").exists()


def answered(site, barrier=None):
    if barrier:
        barrier.wait()
    try:
        return privdl.count(site, epsilon=0.2).value is not None
    except BudgetExceeded:
        return False


@pytest.mark.parametrize("stored", [True, False])
def test_copies_and_threads_share_one_budget(frame, schema, tmp_path, stored):
    terms = frame, schema, Budget(1)
    site = Site.create(tmp_path / "site", *terms) if stored else Site(*terms)
    copies = [copy.copy(site), copy.deepcopy(site)] * 4
    if stored:
        copies.append(pickle.loads(pickle.dumps(site)))
    else:
        with pytest.raises(LedgerError, match="double"):
            pickle.dumps(site)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(answered, copies)) == 5


def in_forks(work, count):
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.Queue()
    children = [context.Process(target=lambda: results.put(work(barrier))) for _ in range(count)]
    for child in children:
        child.start()
    found = [results.get(timeout=60) for _ in children]
    for child in children:
        child.join()
    return found


def test_eight_racing_processes_get_five_answers(frame, schema, tmp_path):
    site = Site.create(tmp_path / "site", frame, schema, Budget(1))
    assert sum(in_forks(lambda barrier: answered(site, barrier), 8)) == 5
    assert Site.open(tmp_path / "site").ledger.spent()[0] == 1
    assert len(site.ledger.answers()) == 5


def test_a_fork_cannot_spend_a_ledger_in_memory(frame, schema):
    site = Site(frame, schema, Budget(1))

    def attempt(barrier):
        try:
            return answered(site)
        except LedgerError:
            return "refused"

    assert in_forks(attempt, 1) == ["refused"]


@pytest.mark.parametrize(
    "amounts",
    [(0, 0), (-1, 0), (float("nan"), 0), (float("inf"), 0), (1, 0.5), (1, -1e-9), ("x", 0)],
)
def test_senseless_budgets_are_refused(amounts):
    with pytest.raises(InputError):
        Budget(*amounts)
