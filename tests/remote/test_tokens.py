import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import privdl
from privdl import Budget
from privdl.errors import BudgetExceeded, InputError
from privdl.remote import connect, credentials, status, tokens
from privdl.remote.tokens import Tokens


def test_a_share_belongs_to_the_name_until_it_is_changed(serve):
    north = serve()
    first = north.tokens.issue("bob", Budget(0.1))
    north.tokens.revoke("bob")
    with pytest.raises(InputError, match="share of 'bob'"):
        north.tokens.issue("Bob")
    second = north.tokens.issue(" bob")
    with pytest.raises(BudgetExceeded, match="bob's share"):
        privdl.count(connect(north.url, second), epsilon=0.2)
    north.tokens.issue("bob", Budget(0.05))
    assert north.tokens.holder(second).allowance == Budget(0.05)
    north.tokens.issue("bob", "all")
    privdl.count(connect(north.url, second), epsilon=0.2)
    assert north.tokens.holder(first) is None
    assert north.tokens.holder(north.tokens.issue("bob")).share is None


def test_a_token_expires(serve, monkeypatch):
    north, now = serve(), tokens._now()
    token = north.tokens.issue("bob", days=2)
    monkeypatch.setattr(tokens, "_now", lambda: now + timedelta(1.99))
    assert status(north.url, token).holder == "bob"
    monkeypatch.setattr(tokens, "_now", lambda: now + timedelta(2.01))
    with pytest.raises(InputError, match="expired"):
        status(north.url, token)
    for days in (0, -1, float("nan"), 1e30):
        with pytest.raises(InputError, match="days"):
            north.tokens.issue("bob", days=days)


def test_tokens_of_version_1_still_work_and_share_their_cap(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/v1/tokens", tmp_path / "tokens")
    issued = dict(map(str.split, (tmp_path / "tokens/issued.txt").read_text().splitlines()))
    store = Tokens(tmp_path)
    found = {kind: store.holder(token) for kind, token in issued.items()}
    assert found["capped"].allowance == found["reissued"].allowance == Budget(0.1)
    assert (found["free"].share, found["auditor"].role, found["revoked"]) == (None, "auditor", None)
    assert store.holder(store.issue("ann")).allowance == Budget(0.1)
    assert len(store.revoke("ann")) == 3 and store.holder(issued["capped"]) is None


@pytest.mark.parametrize("damage", [b"", b"{", b"\xff\x00", b"[]", b'{"version": 9}'])
def test_a_damaged_token_stops_nobody_else(tmp_path, damage):
    store = Tokens(tmp_path)
    ann, bob = store.issue("ann"), store.issue("bob")
    (file := store._file(ann)).write_bytes(damage)
    with pytest.warns(UserWarning, match=file.stem[:12]):
        assert [holder.name for holder in store.holders()] == ["bob"]
    assert store.revoke("bob") and store.holder(bob) is None
    store.revoke(file.stem[:12])
    assert not file.exists()


def test_a_damaged_or_lost_share_lifts_no_cap(tmp_path):
    store = Tokens(tmp_path)
    token = store.issue("ann", Budget(0.1))
    (file := next(tmp_path.glob("tokens/*.share"))).write_text("{")
    for attempt in (lambda: store.holder(token), lambda: store.issue("ann")):
        with pytest.raises(InputError, match="--epsilon"):
            attempt()
    file.unlink()
    assert store.holder(token).allowance == Budget(0.1)


def test_the_token_in_the_environment_goes_to_one_site(serve, run, monkeypatch):
    north, south, shown = serve(), serve(), []
    holder = Tokens.holder
    monkeypatch.setattr(Tokens, "holder", lambda s, t: shown.append(s.folder) or holder(s, t))
    monkeypatch.setenv("PRIVDL_TOKEN", north.token)
    monkeypatch.setattr(credentials, "_ACCEPTED", {})
    assert "each see it" in run(f"query {south.url} {north.url} --count --epsilon 0.1", 2)
    assert not shown
    privdl.Site.open(north.url), privdl.Site.open(north.url)
    with pytest.raises(InputError, match="each see it"):
        privdl.Site.open(south.url)
    assert set(shown) == {north.tokens.folder}


def test_the_commands_options(files, run):
    run("site init north --data rows.csv --schema schema.toml --epsilon 1")
    run("site token north --analyst ann --epsilon 0.1")
    again = run("site token north --analyst ann --days 30 --json")
    assert again["share"]["epsilon"] == 0.1 and again["expires"] > again["issued"]
    assert again["expires"][:10] in run("site tokens north")
    assert run("site token north --analyst ann --unlimited --json")["share"] is None
    assert "not both" in run("site token north --analyst ann --unlimited --epsilon 1", 2)
