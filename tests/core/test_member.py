"""What a site does with a relay that lies. Each property is shown to fail without its guard."""

import base64
import itertools
import random
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest

import privdl
from privdl.core import member
from privdl.core.ledger import draws, steps
from privdl.core.oracle import Request
from privdl.core.roster import Member, Membership, Roster, Sharing
from privdl.core.step import CentralStep
from privdl.errors import InputError, PrivdlError
from privdl.queries import Categories, Counts, SiteHalf
from privdl.queries.sharing import unmasked
from privdl_mechanisms import masks
from privdl_mechanisms.masks import MaskingKey

QUERY = Counts((Categories("ward"),))
SCALE = 1e6  # So wide that no two draws are equal by chance.


@pytest.fixture
def members(frame, schema):
    def make(count=3, colluders=1):
        budget = privdl.Budget(10, 1e-4)
        sites = [privdl.Site(frame[i:40:4], schema, budget, name=f"{i}") for i in range(count)]
        roster = privdl.roster((site.key() for site in sites), colluders)
        for site in sites:
            site.join(roster, roster.fingerprint)
        return sites

    return make


@pytest.fixture
def drawn(monkeypatch):
    """Every vector that a site draws, with the noise that it got."""
    seen, noisy = [], CentralStep.noisy

    def watched(self, table, noise, rng):
        seen.append((noisy(self, table, noise, rng), noise))
        return seen[-1][0]

    monkeypatch.setattr(CentralStep, "noisy", watched)
    return seen


def grant(site, plan="p"):
    return site.reserve(Request(plan=plan, budget=privdl.Budget(1), noise="laplace"))


def draw(site, step="0", share=0.25, participants=(0, 1, 2), scale=SCALE, **terms):
    terms = {"roster": site.membership().roster} | terms
    sharing = Sharing.model_construct(participants=participants, scale=scale, **terms)
    return site.draw(grant(site), step, QUERY, share, sharing)


def mask(site, nonces, step="0"):
    return site.mask(grant(site), step, nonces)


def words(reply):
    return np.frombuffer(base64.b64decode(reply), "<i8")


def backup(site):
    """Returns a function that restores the ledger, as a snapshot of a whole machine would."""
    with site.ledger.storage.connect() as db:
        image = db.serialize()

    def restore():
        with site.ledger.storage.connect() as db, closing(sqlite3.connect(":memory:")) as old:
            old.deserialize(image)
            old.backup(db)

    return restore


def test_the_total_is_the_sum_of_the_draws_and_no_reply_is_one(members, drawn):
    sites = members()
    nonces = [draw(site) for site in sites]
    replies = [mask(site, nonces) for site in sites]
    assert (unmasked(replies, 4) == sum(vector for vector, _ in drawn)).all()
    assert all((abs(words(reply)) > 2**32).all() for reply in replies)
    with pytest.raises(PrivdlError, match="did not cancel"):
        unmasked(replies[:2], 4)


@pytest.mark.parametrize(
    "change",
    [
        {},
        *({"plan": "q"}, {"step": "1"}, {"query": "0" * 64}, {"noise": "gaussian"}),
        *({"roster": "0" * 64}, {"participants": (0, 1, 3)}, {"scale": 2e6}),
        *({"unit": 0.5}, {"length": 5}, {"nonces": 1}, {"version": 2}),
    ],
    ids=str,
)
def test_any_difference_in_one_site_s_context_spoils_the_check_word(members, monkeypatch, change):
    sites, context = members(), member.context
    nonces = [draw(site) for site in sites]
    replies = [mask(site, nonces) for site in sites[1:]]

    def altered(entry, shared, nonces):
        entry = replace(entry, **{k: v for k, v in change.items() if hasattr(entry, k)})
        return context(entry, shared.model_copy(update=change), nonces)

    monkeypatch.setattr(member, "context", altered)
    monkeypatch.setattr(member, "PROTOCOL_VERSION", change.get("version", 1))
    replies.append(mask(sites[0], [*nonces[:2], "f" * 32] if "nonces" in change else nonces))
    assert (sum(map(words, replies))[-1] == 0) == (not change)


def breaches(sites, drawn, monkeypatch, seed):
    """Let a relay forge, reorder, regroup and restore. Site 3 colludes; only site 0 is restored."""
    rng, used, real = random.Random(seed), [], MaskingKey.mask

    def watched(self, context, position, peers, size):
        honest = {place: key for place, key in peers.items() if place != 3}
        used.append(int(real(self, context, position, honest, size)[-1]))
        return real(self, context, position, peers, size)

    monkeypatch.setattr(MaskingKey, "mask", watched)
    found, totals = set(), 0
    for step in map(str, range(25)):
        group = rng.choice([(0, 1, 3), (0, 1, 2), (0, 1, 2, 3)])
        latest, vectors, replies = {3: "3" * 32}, {}, [set(), set(), set()]
        restore = backup(sites[0])
        for _ in range(30):
            i, act = rng.randrange(3), rng.random()
            with suppress(InputError):
                if act < 0.4:
                    among = group if rng.random() < 0.9 else tuple(sorted(rng.sample(range(4), 3)))
                    scale = SCALE * rng.choice([1, 1, 1, 1, 9])
                    latest[i] = draw(sites[i], step, 0.01, among, scale)
                    vectors.setdefault(latest[i], drawn[-1])
                elif act < 0.85 and set(group) <= set(latest):
                    nonces = [latest[j] if rng.random() < 0.97 else "f" * 32 for j in group]
                    used.clear()
                    mask(sites[i], nonces if rng.random() < 0.97 else nonces[::-1], step)
                    replies[i] |= {(word, latest[i]) for word in used}
                elif act > 0.95:
                    restore = backup(sites[0])
                elif act > 0.88:
                    restore()
                    latest.pop(0, None)
        if any(len(dict(each)) < len(each) for each in replies):
            found.add("a mask covers two vectors")
        entered = []
        for chosen in itertools.product(*([None, *each] for each in replies)):
            if (chosen := list(filter(None, chosen))) and not sum(w for w, _ in chosen) % 2**64:
                totals += 1
                entered += [nonce for _, nonce in chosen]
                shares = [vectors[nonce][1] for _, nonce in chosen]
                if any(shares.count(share) < share.parts for share in shares):
                    found.add("a total has too few shares")
        if len(set(entered)) < len(entered):
            found.add("a draw enters two totals")
    assert totals, "The relay never completed a total, so it tested nothing."
    return found


@pytest.mark.parametrize(
    ("unbound", "breach"),
    [("", None), ("nonces", "a mask covers two vectors"), ("scale", "a total has too few shares")],
)
def test_a_random_relay_gets_only_whole_totals(members, drawn, monkeypatch, unbound, breach):
    context = member.context

    def weakened(entry, shared, nonces):
        shared = shared.model_copy(update={"scale": 1}) if unbound == "scale" else shared
        return context(entry, shared, [] if unbound == "nonces" else nonces)

    monkeypatch.setattr(member, "context", weakened)
    found = breaches(members(4), drawn, monkeypatch, seed=0)
    assert breach in found if breach else not found


@pytest.mark.filterwarnings("ignore:This roster allows")
def test_a_copy_cannot_mask_a_draw_where_no_record_can_be_kept(
    members, frame, schema, tmp_path, monkeypatch
):
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("PRIVDL_STATE_DIR", str(tmp_path / "blocked"))
    site = privdl.Site.create(tmp_path / "-", frame[:9], schema, privdl.Budget(1))
    roster = privdl.roster([site.key(), members()[0].key()], 0)
    site.join(roster, roster.fingerprint)
    nonce = draw(site, participants=(0, 1))
    copy = privdl.Site.open(shutil.copytree(site.address, tmp_path / "copy"))
    assert mask(site, [nonce, "0" * 32])
    with pytest.raises(InputError, match="has no draw"):
        mask(copy, [nonce, "1" * 32])


def test_a_nonce_outlives_neither_a_restore_nor_a_join(members, frame, monkeypatch):
    sites = members()
    restore = backup(sites[0])
    nonces = [draw(site) for site in sites]
    assert draw(sites[0]) == nonces[0]
    restore()
    sites[0].update(frame[:7], confirm=True)
    assert draw(sites[0]) != nonces[0]
    with pytest.raises(InputError, match="this site's too"):
        mask(sites[0], nonces)
    roster = draws.pinned(sites[1].ledger)
    sites[1].join(roster, roster.fingerprint)
    with pytest.raises(InputError, match="has no draw"):
        mask(sites[1], nonces)
    monkeypatch.setattr(draws, "_WAITING", draws._WAITING.partition(" AND era")[0])
    assert mask(sites[1], nonces)  # The control: it is the draw's era that voids it.


@pytest.mark.parametrize("positions_bound", [True, False])
def test_a_disguised_copy_of_a_key_unmasks_nobody(members, drawn, monkeypatch, positions_bound):
    first, target, _ = members()
    # X25519 ignores a key's top bit. The target subtracts one stream and adds the other.
    disguised = (int.from_bytes(bytes.fromhex(first.key().key), "little") | 1 << 255).to_bytes(
        32, "little"
    )
    keys = first.key(), target.key(), Member(name="spy", key=disguised.hex())
    roster = Roster(members=keys, colluders=1)
    with pytest.raises(InputError, match="spy's key is a copy"):
        target.join(roster, roster.fingerprint)
    draws.join(target.ledger, roster)
    if not positions_bound:
        stream = masks._stream
        monkeypatch.setattr(masks, "_stream", lambda key, info, size: stream(key, info[:-4], size))
    reply = mask(target, ["0" * 32, draw(target), "0" * 32])
    assert (words(reply)[:-1] == drawn[0][0]).any() != positions_bound


@pytest.mark.parametrize("guarded", [True, False])
def test_racing_calls_leave_one_nonce_and_one_reply(members, monkeypatch, guarded):
    site, gate, noisy = members()[0], threading.Barrier(4), CentralStep.noisy

    def together(*arguments):
        gate.wait(60)
        return noisy(*arguments)

    def masked(other):
        with suppress(InputError):
            return mask(site, [nonce, f"{other:032x}", "0" * 32])

    monkeypatch.setattr(CentralStep, "noisy", together)
    if not guarded:
        monkeypatch.setattr(draws, "_nonce", lambda db, entry: None)
    with ThreadPoolExecutor(4) as pool:
        nonce, *others = set(pool.map(lambda _: draw(site), range(4)))
        assert bool(others) != guarded
        if others:
            return
        replies = list(pool.map(masked, range(4)))
    (winner,) = (other for other, reply in enumerate(replies) if reply)
    assert masked(winner) == replies[winner] and draw(site) == nonce
    assert len(site.ledger.answers()) == 1


@pytest.mark.parametrize("victim", [(CentralStep, "noisy"), (draws.answers, "store")])
def test_a_killed_call_is_repeated_for_one_charge(members, monkeypatch, victim):
    def killed(*arguments):
        raise KeyboardInterrupt

    def both():
        return mask(site, [draw(site, share=1 - 1e-9), "0" * 32, "0" * 32])

    site = members()[0]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*victim, killed)
        both()
    assert both() == both() and site.ledger.spent() == (1, 0)
    with pytest.raises(privdl.BudgetExceeded):  # The control: another step would not have fitted.
        draw(site, "1")


@pytest.mark.parametrize("masked", [False, True])
def test_a_step_is_plain_or_shared_for_good(members, masked):
    site, share = members()[0], 0.25 * (1 - 1e-12)
    nonce = draw(site, "0.0", share)
    if masked:
        mask(site, [nonce] * 3, "0.0")
    with pytest.raises(InputError, match="another query"):
        site.ask(grant(site), "0.0", QUERY, share)
    half = SiteHalf("half", lambda plan, message: plan.ask(QUERY, 1).values.tolist())
    with pytest.raises(InputError, match="another query"):
        half.run(site, grant(site), "0", None, 0.25, None)
    site.ask(grant(site), "1", QUERY, 0.25)
    with pytest.raises(InputError, match="another query"):
        draw(site, "1")
    with pytest.raises(InputError, match="not drawn for sharing"):
        mask(site, [nonce] * 3, "1")


def test_without_that_rule_a_drawn_step_is_answered_afresh(members, monkeypatch):
    site, step = members()[0], steps.records.step
    draw(site)

    def blind(db, kind, *keys):
        found = step(db, kind, *keys)
        return found and replace(found, shared=None) if kind.kind == "released" else found

    monkeypatch.setattr(steps.records, "step", blind)
    assert len(site.ask(grant(site), "0", QUERY, 0.25).values) == 4


@pytest.mark.parametrize("padded", [True, False])
def test_not_even_the_ledger_s_file_holds_a_draw(members, drawn, monkeypatch, padded):
    if not padded:
        monkeypatch.setattr(MaskingKey, "pad", lambda self, nonce, size: np.zeros(size, np.uint64))
    site = members()[0]
    draw(site)
    with site.ledger.storage.connect() as db:
        assert (drawn[0][0].tobytes() in db.serialize()) != padded
    assert site.ledger.answers() == []
    assert not any(f"{drawn[0][0][0]}," in body for body, _ in site.ledger.records())


BAD_DRAWS = [
    ({"scale": 3.99}, "needs more noise"),
    ({"scale": 2.0**50 + 1}, "only noise"),
    ({"scale": 1e300}, "only noise"),
    ({"participants": (0, 1)}, "at least 3 sites"),
    ({"participants": (0, 1, 4)}, "not in the roster"),
    ({"participants": (-1, 0, 1)}, "not in the roster"),
    ({"participants": (0, 1, 1)}, "each participant once"),
    ({"participants": (1, 0, 2)}, "each participant once"),
    ({"participants": (1, 2, 3)}, "with this site"),
    ({"roster": "0" * 64}, "not in the roster that"),
]


def test_a_bad_draw_is_refused_uncharged(members):
    site = members(4)[0]
    held, head = grant(site), site.ledger.head()
    for terms, cause in BAD_DRAWS:
        with pytest.raises(InputError, match=cause):
            draw(site, **terms)
    assert site.ledger.head() == head
    site.cancel(held)
    assert site.ledger.spent() == (0, 0)
    draw(site, scale=4.0)  # The control: the least that is enough. A draw ends the right to cancel.
    site.cancel(held)
    assert site.ledger.spent() == (1, 0)


def test_a_site_that_took_the_relay_s_word_would_add_too_little(members, drawn, monkeypatch):
    monkeypatch.setattr(Membership, "parts", lambda self, participants: len(participants) - 1)
    draw(members()[0], participants=(0, 1, *[2] * 98))
    assert drawn[0][1].parts == 99


def test_a_site_counts_the_honest_participants_itself(members, drawn):
    draw(members(6, colluders=2)[0], participants=(0, 2, 3, 4, 5))
    assert drawn[0][1].parts == 3
    assert Membership(roster="0" * 64, members=6, colluders=0, position=0).parts((0, 5)) == 2


@pytest.mark.parametrize(
    ("privacy", "message"), [("local", "cannot be shared"), ("example", "key is not in")]
)
def test_a_site_joins_only_with_its_own_key_and_a_central_notion(frame, schema, privacy, message):
    site = privdl.Site(frame[:9], schema, privdl.Budget(1), privacy=privacy)
    keys = [Member(name=name, key=MaskingKey().public.hex()) for name in "ab"]
    site.key()
    with pytest.raises(InputError, match=message):
        site._join(Roster(members=keys, colluders=0))
    assert draws.pinned(site.ledger) is None
