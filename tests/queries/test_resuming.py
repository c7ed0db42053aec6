"""A fault at each exchange of each kind of call: a repeat gives the result for one charge."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

import privdl
from privdl import Budget, Site
from privdl.errors import (
    BudgetExceeded,
    InputError,
    LedgerError,
    PlanLost,
    PrivdlError,
    SiteUnavailable,
    Unfinished,
)
from privdl.protocols import Hypothesis, Protocol
from privdl.protocols.registry import protocol_named
from privdl.queries import Categories, Constant, Counts
from privdl.remote import connect
from privdl.remote.limits import Limits
from privdl.remote.server import Server
from privdl.remote.tokens import Tokens

pytestmark = pytest.mark.filterwarnings("ignore:Resuming plan")
EXCHANGES = ("quote", "reserve", "ask", "receipt", "finish")


class Three(Protocol):
    """A fit of three steps, each of which depends on the last."""

    name = "three"

    def check(self, schema):
        pass

    def learn(self, plan):
        total = 0.0
        for column in ("sex", "ward", "ill"):
            total += plan.ask(Counts((Categories(column),), Constant(1 + total**2)), 0.3).values[0]
        return Hypothesis(link="logit", scores=(Constant(total / 1e4),))


class Killed(BaseException):
    """As a killed process does, the caller makes no further exchange."""


@pytest.fixture
def folders(tmp_path, frame, schema):
    def make(epsilon=1000):
        places = [tmp_path / name for name in ("north", "south")]
        return [Site.create(p, frame[:200], schema, Budget(epsilon)) for p in places]

    return make


@contextmanager
def served(sites, limits=None):
    with ExitStack() as stack:
        servers = [stack.enter_context(Server.of(site.address, limits)) for site in sites]
        tokens = [Tokens(site.address).issue("ann") for site in sites]
        yield [connect(server.url, token) for server, token in zip(servers, tokens, strict=True)]


@contextmanager
def failing(sites, at, fault, after):
    """Raise `fault` at exchange number `at`, before or `after` the site has acted on it."""
    numbers, hit, names = itertools.count(), [], (*EXCHANGES, "cancel", "plans")

    def wrapped(site, name):
        def call(*arguments):
            if hit and (fault is Killed or (hit[0] is site and fault is SiteUnavailable)):
                raise fault("The site is down.")
            if name not in EXCHANGES or next(numbers) != at:
                return real(*arguments)
            if after:
                real(*arguments)
            hit.append(site)
            raise fault("The site is down.")

        real = getattr(site, name)
        return call

    with pytest.MonkeyPatch.context() as patch:
        for site, name in itertools.product(sites, names):
            patch.setitem(vars(site), name, wrapped(site, name))
        yield hit


def spent(sites):
    return [site.ledger.spent()[0] for site in sites]


def calls(schema, frame):
    model = Three().fit(privdl.ExactSite(frame[:200], schema), 1, holdout=0.5)
    return {
        "statistic": lambda sites: privdl.mean(sites, "age", epsilon=1),
        "fit": lambda sites: Three().fit(sites, 1),
        "evaluation": lambda sites: privdl.evaluate(model, sites, rows="all", epsilon=1),
    }


@pytest.mark.filterwarnings("ignore:This result has no receipt")
@pytest.mark.parametrize("far", [False, True], ids=["folders", "http"])
@pytest.mark.parametrize("kind", ["statistic", "fit", "evaluation"])
def test_a_repeat_pays_once_whatever_failed_wherever(folders, schema, frame, kind, far):
    """A revoked token, a restart and a lost reply are SiteUnavailable; a full disk LedgerError."""
    homes, call = folders(), calls(schema, frame)[kind]
    faults = itertools.cycle([(Killed, True), (SiteUnavailable, True), (LedgerError, False)])
    with served(homes) if far else ExitStack() as handles:
        sites, paid, failures = handles if far else homes, 0, 0
        for at in itertools.count():
            for fault, after in itertools.islice(faults, 1 if far else 3):
                with failing(sites, at, fault, after) as hit:
                    try:
                        result = call(sites)
                    except (Killed, PrivdlError) as error:
                        result, told = None, str(error)
                finished = all(p.state == "finished" for p in homes[0].ledger.plans()[paid:])
                if result is None and not (finished and spent(homes) == [paid + 1] * 2):
                    held = [p.plan for site in homes for p in site.ledger.plans()[paid:]]
                    assert fault is Killed or all(plan in told for plan in held)
                    result, failures = call(sites[::-1]), failures + 1
                paid += 1
                assert spent(homes) == [paid] * 2, (at, fault)
            if not hit:
                break
    assert failures >= 6


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM])
def test_a_command_that_is_killed_resumes(folders, run, tmp_path, monkeypatch, kill):
    monkeypatch.chdir(tmp_path)
    sites, line = folders(), "train north south --protocol conjunction --epsilon 1 --out m.json"
    script = (
        "import os, sys; from privdl.queries import Plan; from privdl.cli.app import main\n"
        "ask = Plan.ask\n"
        f"Plan.ask = lambda *given: (ask(*given), os.kill(os.getpid(), {int(kill)}))\n"
        "main(sys.argv[1:])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *line.split()],
        capture_output=True,
        text=True,
    )
    (plan,) = sites[0].ledger.plans()
    assert done.returncode and "Traceback" not in done.stderr
    assert kill == signal.SIGKILL or plan.plan in done.stderr
    assert run(f"{line} --json")["guarantee"]["plan"] == plan.plan
    assert spent(sites) == [1, 1]
    run(line)
    assert spent(sites) == [2, 2]  # It had finished, so it costs again.


def test_a_full_disk_at_the_output_loses_nothing(folders, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    sites, line = folders(), "train north south --protocol conjunction --epsilon 1 --out"

    def full(draft, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    replace = type(tmp_path).replace
    with monkeypatch.context() as patch:
        patch.setattr(
            type(tmp_path), "replace", lambda a, b: (full if "m.json" in str(b) else replace)(a, b)
        )
        told = run(f"{line} m.json", 2)
    (spare,) = tmp_path.glob("privdl-*")
    assert spare.name in told and sites[0].ledger.plans()[0].plan in told
    run(f"{line} other.json")
    assert privdl.Model.read(spare).hypothesis == privdl.Model.read("other.json").hypothesis
    assert spent(sites) == [1, 1]


@pytest.mark.parametrize("out", ["rows.csv", "schema.toml", "north/cluster.json"])
def test_a_model_never_replaces_something_else(files, run, out):
    run("site init north --data rows.csv --schema schema.toml --epsilon 1")
    before = (files / out).read_bytes()
    assert "Give another name" in run(f"train north --epsilon 1 --out {out}", 2)
    assert (files / out).read_bytes() == before and Site.open("north").ledger.spent()[0] == 0


def test_racing_calls_never_share_a_plan(folders):
    site, together = folders(5)[0], threading.Barrier(8)

    def count(_):
        together.wait()
        try:
            return privdl.sum(Site.open(site.address), "change", epsilon=1).value
        except BudgetExceeded:
            return None

    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(count, range(8)))
    assert values.count(None) == 3 and len(set(values)) == 6


def interrupted(protocol, sites, **terms):
    def stop(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        protocol.fit(sites, 1, progress=stop, **terms)
    plan = sites[0].ledger.plans()[-1].plan
    assert plan in stopped.value.__notes__[0]
    return plan


@pytest.mark.parametrize("name", ["fedavg", "perceptron"])
@pytest.mark.parametrize("by_id", [False, True])
def test_the_sites_may_come_in_another_order(folders, name, by_id):
    sites, protocol = folders(), protocol_named(name)
    plan = interrupted(protocol, sites)
    terms = {"resume": plan, "purpose": "another"} if by_id else {}
    with pytest.warns(match=f"Resuming plan {plan}"):
        assert protocol.fit(sites[::-1], 1, **terms).guarantee.plan == plan
    assert spent(sites) == [1, 1]


def test_a_site_in_memory_resumes_and_writes_nothing(frame, schema, state):
    sites = [Site(frame, schema, Budget(1))]
    plan = interrupted(Three(), sites)
    assert Three().fit(sites, 1).guarantee.plan == plan
    assert not [*state.iterdir()]


@pytest.mark.parametrize("change", [{"holdout": 0.2}, {"where": "age>50"}, {"analyst": "bo"}])
def test_another_call_leaves_an_unfinished_one_alone(folders, change):
    sites = folders()
    plan = interrupted(Three(), sites)
    assert Three().fit(sites, 1, **change).guarantee.plan != plan
    assert Three().fit(sites, 1).guarantee.plan == plan


@pytest.mark.parametrize("plan", ["nosuchplan", "", "a b"])
def test_resuming_what_no_site_holds_is_refused(folders, plan):
    sites = folders()
    with pytest.raises(InputError, match="site plans"):
        privdl.count(sites, epsilon=1, resume=plan)
    assert spent(sites) == [0, 0]


def test_a_plan_lost_to_a_refresh_says_so_and_the_next_repeat_starts_anew(folders, frame):
    sites = folders()
    plan = interrupted(Three(), sites)
    sites[1].update(frame[200:400], force=True)
    with pytest.raises(PlanLost, match=f"{plan} has spent epsilon 1.*refresh of south"):
        Three().fit(sites, 1)
    assert spent(sites) == [1, 1]
    assert Three().fit(sites, 1).guarantee.plan != plan and spent(sites) == [2, 2]


def reordered(schema):
    columns = schema.model_dump()["columns"]
    columns["sex"]["categories"] = columns["sex"]["categories"][::-1]
    return privdl.Schema.of(columns, schema.target)


@pytest.mark.filterwarnings("ignore:.*is now lost")
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("by_sex", [False, True])  # Such a filter reads otherwise afterwards.
def test_a_plan_lost_to_a_new_schema_says_so(folders, frame, schema, stored, by_sex):
    site = folders()[0] if stored else Site(frame, schema, Budget(9))
    where = {"sex": schema["sex"].categories[0]} if by_sex else None
    plan = interrupted(Three(), [site], where=where)
    site.update(frame, schema=reordered(schema), force=True)
    with pytest.raises(PlanLost, match=f"changed its schema.*{plan} has spent epsilon 1"):
        Three().fit(site, 1, where=where)
    assert spent([site]) == [1]
    assert Three().fit(site, 1, where=where).guarantee.plan != plan and spent([site]) == [2]


def test_a_plan_with_no_step_is_refunded_after_a_new_schema(folders, frame, schema):
    site = folders()[0]
    with failing([site], 1, Killed, True), pytest.raises(Killed):
        privdl.count(site, epsilon=100)
    assert spent([site]) == [100]
    site.update(frame[:300], schema=reordered(schema), force=True)
    assert privdl.count(site, epsilon=100).value == 300 and spent([site]) == [100]


@pytest.mark.filterwarnings("ignore:.*is now lost")
def test_answers_are_never_read_under_another_schema(folders, frame, schema):
    site = folders()[0]
    with failing([site], 2, Killed, True), pytest.raises(Killed):
        privdl.histogram(site, "sex", epsilon=100)
    site.update(frame[:300], schema=reordered(schema), force=True)
    for _ in range(2):  # The second time, no note is left to say that the schema has changed.
        with pytest.raises(PlanLost, match="schema"):
            privdl.histogram(site, "sex", epsilon=100, resume=site.ledger.plans()[0].plan)


def test_the_others_give_their_part_free_if_a_site_is_gone(folders):
    sites = folders()
    with failing(sites, 5, SiteUnavailable, False), pytest.raises(SiteUnavailable) as error:
        privdl.count(sites, epsilon=100)
    plan = sites[0].ledger.plans()[0].plan
    assert f"If south is gone for good, leave it out: with --resume {plan}" in str(error.value)
    assert privdl.count(sites[0], epsilon=100, resume=plan).value == 200
    assert spent(sites)[0] == 100


def test_a_servers_limit_is_met_before_any_charge(folders):
    homes = folders()
    with served(homes[1:], Limits(numbers=10)) as (far,):
        with pytest.raises(InputError, match="numbers"):
            privdl.histogram([homes[0], far], "age", bins=20, epsilon=1)
        with pytest.raises(InputError, match="numbers"):
            protocol_named("boosting").fit([homes[0], far], 1)
    assert spent(homes) == [0, 0]


def test_a_refusal_after_the_charge_is_not_an_input_error(folders):
    class Careless(Three):
        def learn(self, plan):
            plan.ask(Counts(), 0.5)
            plan.ask(Counts((Categories("age"),)), 0.5)

    sites = folders()
    with pytest.raises(Unfinished, match=r"holds numbers.*has spent epsilon 1"):
        Careless().fit(sites, 1)


def test_a_result_prints_in_any_encoding(tmp_path):
    schema = privdl.Schema.of({"band": {"categories": ["<65", "≥65"]}})
    Site.create(tmp_path / "s", {"band": ["≥65"] * 9}, schema, Budget(1))
    command = [sys.executable, "-m", "privdl", "query", tmp_path / "s", "--histogram", "band"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*command, "--epsilon", "1"], capture_output=True, env=narrow)
    assert done.returncode == 0 and rb"\u226565" in done.stdout


def test_a_mistaken_resume_leaves_both_calls_as_they_were(folders):
    sites = folders()
    plan = interrupted(Three(), sites)
    with pytest.raises(InputError, match="other terms"):
        privdl.count(sites, epsilon=2, resume=plan)
    assert privdl.count(sites, epsilon=2).guarantee.plan != plan
    assert Three().fit(sites, 1).guarantee.plan == plan and spent(sites) == [3, 3]


@pytest.mark.filterwarnings("ignore:.*is now lost")
def test_an_answer_from_replaced_rows_is_given_only_by_its_id(folders, frame):
    site = folders()[0]
    with failing([site], 2, Killed, True), pytest.raises(Killed):
        privdl.count(site, epsilon=100)
    site.update(frame[:300], force=True)
    (plan,) = site.ledger.plans()
    with pytest.raises(PlanLost, match=f"--resume {plan.plan}"):
        privdl.count(site, epsilon=100)
    assert privdl.count(site, epsilon=100, resume=plan.plan).value == 200
    assert privdl.count(site, epsilon=100).value == 300 and spent([site]) == [200]


def test_a_call_is_unfinished_until_its_result_is_built(folders, monkeypatch):
    def stop(**fields):
        raise KeyboardInterrupt

    sites = folders()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("privdl.protocols.protocol.Model", stop)
        Three().fit(sites, 1)
    Three().fit(sites, 1)
    assert spent(sites) == [1, 1]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("fault", ["revoked token", "restart"])
def test_a_real_servers_fault_is_resumed(folders, monkeypatch, fault, step):
    monkeypatch.setenv("PRIVDL_PATIENCE", "0")
    homes, tokens = folders(), lambda site: Tokens(site.address)
    with ExitStack() as running:
        sites = running.enter_context(served(homes))

        def strike(done):
            if round(done / 0.3) == step:
                running.close() if fault == "restart" else tokens(homes[1]).revoke("ann")

        with pytest.raises(SiteUnavailable) as error:
            Three().fit(sites, 1, progress=strike)
    (plan,) = homes[0].ledger.plans()
    assert f"--resume {plan.plan}" in str(error.value)
    with served(homes) as sites:
        assert Three().fit(sites, 1).guarantee.plan == plan.plan
    assert spent(homes) == [1, 1]


def test_a_plan_lost_to_a_recovery_says_so_and_the_next_repeat_starts_anew(folders, run):
    sites = folders()
    plan = interrupted(Three(), sites)
    run(f"site recover {sites[1].address}")
    with pytest.raises(PlanLost, match=f"{plan} has spent epsilon 1.*recovery of south"):
        Three().fit(sites, 1)
    assert spent(sites) == [1, 1]
    assert Three().fit(sites, 1).guarantee.plan != plan and spent(sites) == [2, 2]
