"""`privdl site serve`, and the commands for its tokens."""

import signal
import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from privdl.cli import options
from privdl.cli.custody import stored_ledger
from privdl.cli.output import note, say, show_json, show_table
from privdl.errors import InputError, validating

if TYPE_CHECKING:
    from privdl.remote.tokens import Holder, Tokens


def serve(
    folder: options.Folder,
    host: Annotated[str, Option(help="Any but loopback needs --cert.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8750,
    cert: Annotated[Path | None, Option(help="The TLS certificate chain, in PEM.")] = None,
    key: Annotated[Path | None, Option(help="Its private key, in PEM.")] = None,
    limit: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Such as rate=50 or body_bytes=1000000. Repeats."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Answer analysts who hold a token, until stopped."""
    from privdl.remote.limits import Limits
    from privdl.remote.server import Server

    names = (pair.rpartition("=")[0].strip().replace("-", "_") for pair in limit or ())
    if not set(names) <= Limits.model_fields.keys():
        raise InputError(f"--limit takes NAME=VALUE. Names: {', '.join(Limits.model_fields)}.")
    with validating("--limit"):
        limits = Limits.model_validate(options.settings(limit))
    server = Server.of(folder, limits, host=host, port=port, cert=cert, key=key)
    print(dumps({"url": server.url}) if json else f"Serving at {server.url}", flush=True)
    if not any(holder.valid for holder in _tokens(folder).holders()):
        note("Nobody has a token yet. Make one with `privdl site token`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as for Ctrl-C.
    # A request for the status gives up the interpreter's lock hundreds of times, and by default
    # a thread at work would keep it for 5 ms each time.
    sys.setswitchinterval(0.0002)
    server.run()


def token(
    folder: options.Folder,
    analyst: Annotated[str | None, Option(metavar="NAME", help="Who will ask.")] = None,
    auditor: Annotated[
        str | None, Option(metavar="NAME", help="In place of an analyst: sees only the status.")
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(help="The most that this analyst may spend. [default: as before, or at first all]"),
    ] = None,
    delta: Annotated[float, Option(help="The delta of that share.")] = 0,
    unlimited: Annotated[
        bool, Option("--unlimited", help="Lift this analyst's share: they may spend all.")
    ] = False,
    days: Annotated[
        float | None, Option(help="The token expires after this long. [default: never]")
    ] = None,
    json: options.Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    from privdl import Budget

    if (analyst is None) == (auditor is None):
        raise InputError("Give one of --analyst NAME and --auditor NAME.")
    if delta and epsilon is None:
        raise InputError("A share needs --epsilon as well as --delta.")
    if unlimited and epsilon is not None:
        raise InputError("Give --epsilon or --unlimited, not both.")
    store, share = _tokens(folder), None if epsilon is None else Budget(epsilon, delta)
    secret = store.issue(
        analyst or auditor or "",
        "all" if unlimited else share,
        "auditor" if auditor else "analyst",
        days=days,
    )
    if json and (holder := store.holder(secret)):
        return show_json({"token": secret} | holder.model_dump(mode="json", exclude={"version"}))
    say(secret)


def tokens(folder: options.Folder, json: options.Json = False) -> None:
    """List who holds a token, and what each holder has spent."""
    _show(folder, _tokens(folder).holders(), json)


def revoke(
    folder: options.Folder,
    which: Annotated[str, Argument(metavar="WHICH", help="A token's id, or a holder's name.")],
    json: options.Json = False,
) -> None:
    """Withdraw one token, or all of one holder's."""
    _show(folder, _tokens(folder).revoke(which), json)


def _tokens(folder: Path) -> "Tokens":
    from privdl.remote.tokens import Tokens
    from privdl.sites.folder import Folder

    Folder(folder).settings()  # Refuses a folder that is not a site.
    return Tokens(folder)


def _show(folder: Path, holders: list["Holder"], json: bool) -> None:
    ledger = stored_ledger(folder)
    spent = {each.name: tuple(map(float, ledger.own(each.name))) for each in holders}
    if json:
        return show_json(
            [
                each.model_dump(mode="json", exclude={"version"})
                | {"spent": dict(zip(("epsilon", "delta"), spent[each.name], strict=True))}
                for each in holders
            ]
        )
    lines = []
    for each in holders:
        share = (each.share.epsilon, each.share.delta) if each.share else ("", "")
        expires = each.expires.isoformat(timespec="seconds") if each.expires else ""
        times = each.issued, expires, each.revoked or ""
        lines.append((each.id, each.name, each.role, *share, *spent[each.name], *times))
    amounts = "share", "its delta", "spent", "its delta"
    show_table(["id", "holder", "role", *amounts, "issued", "expires", "revoked"], lines)
