import json
import pickle
import shutil
import subprocess
from fractions import Fraction

import pytest

import privdl
from privdl.errors import BudgetExceeded, InputError
from privdl.remote import connect, status
from privdl.remote.credentials import address, credential
from privdl.remote.limits import Limits
from privdl.remote.server import Server
from privdl.remote.service import CALLS, Service
from privdl.sites import ExactSite, SimulatedSite


def test_a_missing_wrong_or_revoked_token_gets_nothing(serve, terms):
    north = serve()
    revoked, head = north.tokens.issue("bob"), north.site.receipt()
    assert status(north.url, revoked).holder == "bob"
    north.tokens.revoke("bob")
    stored = next(north.tokens.folder.glob("tokens/*")).stem
    del north.http.headers["Authorization"]
    offers = ["Bearer wrong", f"Bearer {revoked}", f"Bearer {stored}", f"Basic {north.token}"]
    replies = set()
    for headers in ({}, *({"Authorization": offer} for offer in [*offers, b"Bearer \xff"])):
        for path in (*(f"/v2/{call}" for call in CALLS), "/openapi.json", "/docs"):
            for method in ("GET", "POST"):
                reply = north.http.request(method, path, headers=headers, json=terms)
                replies.add((reply.status_code, reply.text))
    ((code, text),) = replies
    assert code == 401 and "north" not in text
    assert north.site.receipt() == head
    with pytest.raises(InputError, match="missing, wrong or revoked"):
        connect(north.url, revoked)


def test_an_auditor_fetches_the_status_alone(serve, terms):
    north = serve()
    privdl.count([north.connect()], epsilon=0.25)
    token = north.tokens.issue("eve", role="auditor")
    found = status(north.url, token)
    assert (found.spent.epsilon, found.left.epsilon) == (0.25, 0.75)
    assert found.receipt == north.site.receipt()
    north.http.headers["Authorization"] = f"Bearer {token}"
    for name in CALLS.keys() - {"status"}:
        method = "POST" if CALLS[name].takes else "GET"
        assert north.http.request(method, f"/v2/{name}", json=terms).status_code == 403


def test_the_token_names_the_analyst_and_caps_their_spending(serve):
    north = serve()
    first, second = (north.tokens.issue("bob", privdl.Budget(0.3)) for _ in range(2))
    privdl.count([connect(north.url, first)], epsilon=0.2, analyst="ann", purpose="a census")
    entry = next(
        e for body, _ in north.site.ledger.records() if "purpose" in (e := json.loads(body))
    )
    assert entry["analyst"] == "bob" and "a census" in entry["purpose"]
    with pytest.raises(BudgetExceeded, match="bob's share"):
        privdl.count([connect(north.url, second)], epsilon=0.2)
    privdl.count([north.connect()], epsilon=0.8)
    assert north.site.ledger.spent()[0] == 1


def test_a_client_cannot_claim_a_name_a_share_or_another_plan(serve, terms, ask):
    north = serve()
    for claim in ({"analyst": "bob"}, {"allowance": {"epsilon": 9}}, {"charge": {"epsilon": 9}}):
        assert north.http.post("/v2/reserve", json=terms | claim).status_code == 400
    assert north.http.post("/v2/ask", json=ask).status_code == 400  # Not reserved.
    assert north.http.post("/v2/reserve", json=terms).status_code == 200
    larger = ask | {"terms": terms | {"budget": {"epsilon": 1}}}
    assert north.http.post("/v2/ask", json=larger).status_code == 400
    bob = {"Authorization": f"Bearer {north.tokens.issue('bob')}"}
    assert north.http.post("/v2/cancel", json={"plan": "p"}, headers=bob).status_code == 400
    assert north.http.post("/v2/ask", json=ask).status_code == 200
    assert north.http.post("/v2/ask", json=ask, headers=bob).status_code == 400
    assert north.http.post("/v2/ask", json=ask | {"step": "1", "share": 0.6}).status_code == 409
    assert north.site.ledger.spent()[0] == Fraction(1, 2)


def test_no_exact_or_seeded_oracle_is_served(frame, schema):
    seeded = SimulatedSite(frame, schema, privdl.Budget(1), seed=0)
    for site in (ExactSite(frame, schema), seeded):
        with pytest.raises(InputError, match="cannot be served"):
            Service(site, Limits())


@pytest.mark.parametrize(
    "url",
    [
        "http://north.example.org",
        "http://192.0.2.1:8750",
        "http://127.0.0.1.example.org",
        "http://127.0.0.1@north.example.org",
        "https://ann:secret@north.example.org",
        "https://north.example.org/?token=secret",
        "https://north.example.org:port",
        "ftp://127.0.0.1",
        "https://",
    ],
)
def test_an_unsafe_address_is_refused_from_its_text(url):
    with pytest.raises(InputError) as refusal:
        address(url)
    assert "secret" not in str(refusal.value)


def test_a_server_off_loopback_needs_tls(serve, monkeypatch):
    folder = serve().tokens.folder
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It listened."))
    for host in ("0.0.0.0", "::", "", "north.example.org"):
        with pytest.raises(InputError, match="in clear"):
            Server.of(folder, host=host)


def test_a_proxy_never_sees_a_plain_request(serve, monkeypatch):
    north, proxy = serve(), serve()  # The second would refuse the first's token.
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, proxy.url)
    assert north.connect().identity == north.site.identity


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified(serve, tmp_path, monkeypatch):
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=n"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    north = serve(listening={"cert": tmp_path / "cert.pem", "key": tmp_path / "key.pem"})
    with pytest.raises(privdl.errors.SiteUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
        north.connect()
    file = tmp_path / "credentials.toml"
    file.touch(0o600)
    file.write_text(f'["{north.url}"]\ntoken = "{north.token}"\nca = "cert.pem"\n')
    monkeypatch.setenv("PRIVDL_CREDENTIALS", str(file))
    assert connect(north.url).name == "north"


def test_each_address_gets_its_own_token(tmp_path, monkeypatch):
    north, south = "https://north.example.org", "https://south.example.org"
    with pytest.raises(InputError, match="no token"):
        credential(north, None)
    file = tmp_path / "config" / "privdl" / "credentials.toml"
    file.parent.mkdir(parents=True)
    file.touch(0o600)
    file.write_text('["https://North.example.org:443/"]\ntoken = "listed"\n')
    monkeypatch.setenv("PRIVDL_TOKEN", "general\n")
    asked = [(north, "given"), (north, None), (south, None)]
    assert [credential(*each).token for each in asked] == ["given", "listed", "general"]
    with pytest.raises(InputError, match="not one that"):
        credential(north, "a\r\nHost: b")
    file.chmod(0o644)
    with pytest.warns(UserWarning, match="chmod 600"):
        credential(north, None)


def test_a_token_is_never_stored_or_pickled(serve, monkeypatch):
    north = serve()
    site = north.connect()
    privdl.count([site], epsilon=0.1)
    files = [path for path in north.tokens.folder.rglob("*") if path.is_file()]
    for held in (pickle.dumps(site), f"{site!r}{files}".encode(), *(f.read_bytes() for f in files)):
        assert north.token.encode() not in held
    monkeypatch.setenv("PRIVDL_TOKEN", north.token)
    assert pickle.loads(pickle.dumps(site)).identity == site.identity


def test_the_token_commands(files, run, monkeypatch):
    run("site init north --data rows.csv --schema schema.toml --epsilon 1")
    (token,) = run("site token north --analyst ann --epsilon 0.4").splitlines()
    other = run("site token north --auditor eve --json")
    monkeypatch.setenv("PRIVDL_TOKEN", token)
    with Server.of("north") as server:
        assert run(f"site status {server.url} --json")["share"] == {"epsilon": 0.4, "delta": 0}
        run(f"site revoke north {other['id']}")
        assert "ann" in run(f"site status {server.url}")
        listed = run("site tokens north --json")
        assert {h["name"]: bool(h["revoked"]) for h in listed} == {"ann": False, "eve": True}
        run("site revoke north ann")
        assert "revoked" in run(f"site status {server.url}", 2)
        assert "Cannot listen" in run(f"site serve north --port {server.url.split(':')[2]}", 2)
    for line, cause in {
        "token north": "--analyst",
        "token north --analyst ' '": "needs a name",
        "token north --auditor eve --epsilon 1": "no share",
        "token north --analyst ann --delta 1e-6": "--epsilon",
        "token nowhere --analyst ann": "not a site",
        "revoke north nobody": "No token",
        "serve north --limit rat=1": "Names: ",
        "serve north --cert rows.csv": "certificate",
    }.items():
        assert cause in run(f"site {line}", 2)
