"""The `privdl` command. Bad input exits 2, a refused budget 3, and an audit's finding 1."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from privdl import __version__
from privdl.cli import study
from privdl.cli.audit import audit
from privdl.cli.compare import compare
from privdl.cli.custody import backup, budget, export, log, record, recover
from privdl.cli.demo import demo
from privdl.cli.describe import describe
from privdl.cli.difference import difference
from privdl.cli.evaluate import evaluate
from privdl.cli.output import note
from privdl.cli.parsing import OnceEach, with_groups
from privdl.cli.plan import plan
from privdl.cli.predict import predict
from privdl.cli.query import query
from privdl.cli.roster import join, key, leave, roster
from privdl.cli.schema import draft
from privdl.cli.serve import revoke, serve, token, tokens
from privdl.cli.site import init, update, workers
from privdl.cli.status import plans, schema, status
from privdl.cli.survival import survival
from privdl.cli.synthesize import sample, synthesize
from privdl.cli.train import train
from privdl.cli.verify import verify
from privdl.errors import BudgetExceeded, PrivdlError


def _group(text: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(
        cls=OnceEach,
        help=text,
        no_args_is_help=True,
        rich_markup_mode=None,  # Rich's help would take longer to load than all the rest.
        pretty_exceptions_enable=False,  # They print local variables, which may hold rows.
    )
    for command in commands:
        group.command()(with_groups(command))
    return group


app = _group(
    "Private learning and privacy accounting across sites that cannot share rows.",
    *(demo, query, describe, difference, synthesize, sample, survival, train, evaluate, predict),
    *(compare, audit, plan, verify, roster),
)
_site = _group(
    "Create and look after a site.",
    *(init, status, update, workers, serve, token, tokens, revoke, export, key, join, leave),
    *(schema, plans, log, record, budget, backup, recover),
)
_study = _group("Divide one budget among many calls.", study.open, study.status, study.cancel)
app.add_typer(_site, name="site")
app.add_typer(_group("Write a schema.", draft), name="schema")
app.add_typer(_study, name="study")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"privdl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Options that come before any command."""


def _start_quickly() -> None:
    """Skip what would take a third of a short command's time."""
    usual = gc.get_threshold()

    def collect_as_usual(*_: object) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(collect_as_usual)

    # Loading libraries makes no garbage, so the first collection waits, and the last is left out.
    gc.set_threshold(150_000)
    gc.callbacks.append(collect_as_usual)
    atexit.register(gc.freeze)
    # Pydantic would search every installed package for plugins, which see all that it validates.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Typer would otherwise build the options of every command.
    commands = {getattr(each.callback, "__name__", ""): each for each in app.registered_commands}
    if sys.argv[1:] and sys.argv[1] in commands:
        app.registered_commands, app.registered_groups = [commands[sys.argv[1]]], []


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is ours.
        _start_quickly()
    if isinstance(sys.stdout, TextIOWrapper):  # A result must print in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            app(arguments, prog_name="privdl")
        except (PrivdlError, OSError) as error:
            refused = isinstance(error, BudgetExceeded)
            note(f"{'Refused' if refused else 'Error'}: {error}")
            sys.exit(3 if refused else 2)
