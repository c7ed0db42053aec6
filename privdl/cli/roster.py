"""`privdl roster`, and `privdl site key`, `join` and `leave`: setting up shared noise."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from privdl.cli import options
from privdl.cli.output import say, show_json, show_table
from privdl.errors import InputError, validating

if TYPE_CHECKING:
    from privdl.core.columns import Strict
    from privdl.core.roster import Roster

_T = TypeVar("_T", bound="Strict")


def key(
    folder: options.Folder,
    out: Annotated[Path, Option(help="The file to send to the other custodians.")],
    name: Annotated[str | None, Option(help="For the roster. [default: the site's name]")] = None,
    json: options.Json = False,
) -> None:
    """Write the site's public key, for a roster. The private key stays in its folder."""
    from privdl import Site

    member = Site.open(folder).key(name)
    _write(out, "privdl-key", member.model_dump())
    if json:
        return show_json(member.model_dump())
    say(f"Wrote {member.name}'s public key to {out}. It is not a secret.")


def roster(
    keys: Annotated[list[Path], Argument(metavar="KEY...", help="From `privdl site key`.")],
    out: Annotated[Path, Option(help="The file to send to every member's custodian.")],
    colluders: options.Colluders = None,
    json: options.Json = False,
) -> None:
    """List the sites that may share noise, for their custodians to join."""
    from privdl.core.roster import Member
    from privdl.sites.roster import roster

    options.keep_inputs(keys, out)
    made = roster([_read(file, "privdl-key", Member) for file in keys], colluders)
    _write(out, "privdl-roster", _facts(made))
    if json:
        return show_json(_facts(made))
    _show(made)
    say("Before joining, each custodian confirms this fingerprint with all the others directly.")


def join(
    folder: options.Folder,
    file: Annotated[Path, Argument(metavar="ROSTER", help="From `privdl roster`.")],
    fingerprint: Annotated[str, Option(help="As the other custodians have confirmed it to you.")],
    json: options.Json = False,
) -> None:
    """Let analysts ask for totals whose noise this site shares with a roster."""
    from privdl import Site
    from privdl.core.roster import Roster
    from privdl.sites.sharing_status import sharing_status

    site, given = Site.open(folder), _read(file, "privdl-roster", Roster)
    site.join(given, fingerprint)
    status = sharing_status(site.ledger)
    assert status is not None
    if json:
        return show_json({"site": site.name} | _facts(given) | {"sharing": status.to_dict()})
    _show(given)
    say(f"{site.name} has joined. {status}")


def leave(folder: options.Folder, json: options.Json = False) -> None:
    """Stop sharing noise. Answers with the site's full noise go on."""
    from privdl import Site

    (site := Site.open(folder)).leave()
    if json:
        return show_json({"site": site.name, "fingerprint": None})
    say(f"{site.name} has left its roster.")


def _facts(roster: "Roster") -> dict[str, Any]:
    return {"fingerprint": roster.fingerprint} | roster.model_dump(mode="json")


def _show(roster: "Roster") -> None:
    show_table(["member", "public key"], [(each.name, each.key) for each in roster.members])
    say(f"Colluders allowed for: {roster.colluders}\nFingerprint: {roster.fingerprint}")


def _write(path: Path, kind: str, facts: dict[str, Any]) -> None:
    import json

    from privdl.writing import replacing

    with replacing(path, kind) as file:
        file.write(json.dumps({"format": kind, "version": 1} | facts, indent=1) + "\n")


def _read(path: Path, kind: str, value: type[_T]) -> _T:
    """The key or roster in a file that `_write` wrote."""
    import json

    what, maker = ("key", "site key") if kind == "privdl-key" else ("roster", "roster")
    with validating(str(path)):
        with path.open("rb") as file:
            content = file.read(2**20)
        try:
            facts = json.loads(content)
        except ValueError:
            facts = None
        if not isinstance(facts, dict) or facts.pop("format", None) != kind:
            raise InputError(f"{path} is not a {what}. `privdl {maker}` writes one.")
        if facts.pop("version", None) != 1:
            raise InputError(f"{path} is from another version of privdl.")
        stated = facts.pop("fingerprint", None)
        found = value.model_validate(facts)
    if stated not in (None, getattr(found, "fingerprint", None)):
        raise InputError(f"{path} was changed after it was written. Make the {what} again.")
    return found
