"""The `privdl` command. Bad input exits 2, a refused budget 3, and an audit's finding 1."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from privdl import __version__
from privdl.cli.output import note
from privdl.cli.parsing import OnceEach, with_groups
from privdl.errors import BudgetExceeded, PrivdlError

# Each group's help, and its commands as module.function, in the order in which help lists them.
_GROUPS = {
    "": (
        "Private learning and privacy accounting across sites that cannot share rows.",
        "demo.demo query.query describe.describe difference.difference synthesize.synthesize "
        "synthesize.sample survival.survival train.train evaluate.evaluate predict.predict "
        "compare.compare audit.audit plan.plan verify.verify roster.roster",
    ),
    "site": (
        "Create and look after a site.",
        "site.init status.status site.update site.workers serve.serve serve.token serve.tokens "
        "serve.revoke custody.export roster.key roster.join roster.leave status.schema "
        "status.plans custody.log custody.record custody.budget custody.backup custody.recover",
    ),
    "schema": ("Write a schema.", "schema.draft"),
    "study": ("Divide one budget among many calls.", "study.open study.status study.cancel"),
}


def application(words: Sequence[str] = ()) -> typer.Typer:
    """All the commands or, to start sooner, only the one with which `words` begin."""
    places = [
        (group, *place.split(".")) for group in _GROUPS for place in _GROUPS[group][1].split()
    ]
    typed = (*words[:2],) if words and words[0] in _GROUPS else ("", *words[:1])
    named = [(group, module, name) for group, module, name in places if (group, name) == typed]
    groups = {"": _group("")}
    groups[""].callback()(_options)
    for group, module, name in named or places:
        if group not in groups:
            groups[group] = _group(group)
            groups[""].add_typer(groups[group], name=group)
        command = getattr(import_module(f"privdl.cli.{module}"), name)
        groups[group].command()(with_groups(command))
    return groups[""]


def _group(name: str) -> typer.Typer:
    return typer.Typer(
        cls=OnceEach,
        help=_GROUPS[name][0],
        no_args_is_help=True,
        rich_markup_mode=None,  # Rich's help would take longer to load than all the rest.
        pretty_exceptions_enable=False,  # They print local variables, which may hold rows.
    )


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"privdl {__version__}")
        raise typer.Exit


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


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is ours.
        _start_quickly()
    app = application(sys.argv[1:] if arguments is None else arguments)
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
