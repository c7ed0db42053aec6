"""Arguments that several commands share, and their conversion to the library's values."""

import getpass
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from signal import SIGTERM, default_int_handler, signal
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from privdl.cli.output import note
from privdl.errors import InputError

if TYPE_CHECKING:
    from privdl.ingest.tables import Dialect
    from privdl.queries.federation import Federation

Sites = Annotated[
    list[str], Argument(metavar="SITE...", help="Each site's folder or URL, or a study's file.")
]
SchemaFile = Annotated[Path, Option("--schema", help="The public schema, in TOML.")]
Shared = Annotated[bool, Option("--shared", help="Share the noise among a roster's sites.")]
Resume = Annotated[
    str | None, Option(metavar="PLAN", help="Finish this plan without paying again.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show each charge, and spend nothing.")]
Delta = Annotated[float, Option(help="Above 0, Gaussian noise is used where it is the quieter.")]
Analyst = Annotated[str, Option(help="Who asks, for the ledgers. [default: your user name]")]
Purpose = Annotated[str, Option(help="Why, for the ledgers.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="The site's folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option(help="Also write one self-contained HTML page.")]
Family = Annotated[str | None, Option(help="For regression: linear, logistic, poisson or phase.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A protocol's setting. Repeats.")
]
Separator = Annotated[str | None, Option(help="Between cells. [default: from the header]")]
Encoding = Annotated[str | None, Option(help="Of a text file. [default: UTF-8]")]
Privacy = Annotated[str, Option(metavar="NOTION", help="example, local or distributional.")]
MaxRows = Annotated[int | None, Option(help="The most rows to use of each person.")]
Neighbours = Annotated[
    str | None, Option(help="add-remove (the default), or replace-one with a public row count.")
]
Colluders = Annotated[
    int | None,
    Option(help="How many members may ever help an analyst. [default: the largest minority]"),
]


@dataclass(frozen=True)
class SpendingOptions:
    """The options of every command that spends. `parsing.with_groups` adds them to it."""

    epsilon: Annotated[float | None, Option(help="The total to spend at each site.")] = None
    delta: Delta = 0
    share: Annotated[
        float | None, Option(help="With a study's file for SITE: the part to spend.")
    ] = None
    shared: Shared = False
    resume: Resume = None
    dry_run: DryRun = False
    analyst: Analyst = ""
    purpose: Purpose = ""

    @property
    def keywords(self) -> dict[str, Any]:
        """Those that every spending function takes."""
        return {name: value for name, value in vars(self).items() if name != "dry_run"}

    def on(self, addresses: Sequence[str], json: bool) -> AbstractContextManager["Federation"]:
        return spending_on(addresses, self.dry_run, json)


@dataclass(frozen=True)
class NotionOptions:
    """The options that say what a site protects."""

    privacy: Privacy = "example"
    person: Annotated[
        str | None, Option(metavar="COL", help="The column that says whose row it is.")
    ] = None
    max_rows: MaxRows = None
    neighbours: Neighbours = None
    randomiser: Annotated[str | None, Option(help="Under local privacy: auto or laplace.")] = None

    def facts(self, **more: Any) -> dict[str, Any]:
        """The notion as `privacy=` takes it."""
        given = {name: value for name, value in (vars(self) | more).items() if value is not None}
        given["notion"] = given.pop("privacy").lower()
        if given["notion"] == "local" and self.person is not None:
            given.setdefault("entity", "person")
        return given


@dataclass(frozen=True)
class DialectOptions:
    """The options of every command that reads a table."""

    separator: Separator = None
    decimal: Annotated[str | None, Option(help="'.' or ','. [default: from the header]")] = None
    encoding: Encoding = None

    def of(self, *files: str | Path) -> "Dialect":
        """Refuses an option that none of the files has a use for."""
        from privdl.ingest.tables import Dialect, has_encoding, is_text

        if self.separator is not None and not any(map(is_text, map(Path, files))):
            raise InputError("--separator is for a text file, such as CSV. Leave it out.")
        if self.encoding is not None and not any(map(has_encoding, map(Path, files))):
            raise InputError("--encoding is for text, Stata, SPSS and SAS files. Leave it out.")
        separator = "\t" if self.separator in ("tab", r"\t") else self.separator
        return Dialect(separator, cast(Any, self.decimal), self.encoding or Dialect.encoding)


def open_sites(addresses: Sequence[str]) -> "Federation":
    from privdl.queries.federation import Federation
    from privdl.sites import Site

    if any(Path(address).is_file() for address in addresses):
        from privdl.study import Study

        if len(addresses) > 1:
            raise InputError("Give sites' folders and addresses, or one study's file alone.")
        return Study.open(addresses[0])
    if not all(Path(address).is_dir() for address in addresses):
        from privdl.remote.credentials import check_one_site

        check_one_site(addresses)
    return Federation([Site.open(address) for address in addresses])


@contextmanager
def spending_on(addresses: Sequence[str], dry_run: bool, json: bool) -> Iterator["Federation"]:
    """The sites for a block that makes one spending call. A dry run ends the block there."""
    from privdl.queries.spending import Stopped

    try:
        with ExitStack() as delivery:
            if current_thread() is main_thread():  # So that SIGTERM, too, names the plan.
                delivery.callback(signal, SIGTERM, signal(SIGTERM, default_int_handler))
            yield open_sites(addresses).but(analyst=user_name(), dry_run=dry_run, delivery=delivery)
            sys.stdout.flush()  # Until the result is out, repeating the command resumes it.
    except Stopped as stopped:
        from privdl.cli.charges import show_charges

        show_charges(stopped.request, stopped.shared, json)
        raise Exit from None
    except KeyboardInterrupt as interrupt:
        note(" ".join(["Stopped.", *getattr(interrupt, "__notes__", [])]))
        raise


def keep_inputs(inputs: Sequence[str | Path], *outputs: Path | None) -> None:
    """Refuse to write over a file that the command reads."""
    for out in filter(None, outputs):
        if out.resolve() in (Path(given).resolve() for given in inputs):
            raise InputError(f"Writing {out} would replace what is read. Give another name.")


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # An account with no name, as in some containers.
        return ""


def protocol_for(formula: str) -> str:
    return "cox" if formula.lstrip().startswith("Surv(") else "glm"


def settings(pairs: Sequence[str] | None, **named: str | None) -> dict[str, str]:
    """The `--set` pairs, with the settings that have options of their own."""
    found = {name: value for name, value in named.items() if value is not None}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}.")
        if (name := name.strip().replace("-", "_")) in found:
            raise InputError(f"The setting {name!r} is given twice. Give it once.")
        found[name] = value
    return found
