"""The `privdl` command. Bad input exits 2, a refused budget 3, and an audit's finding 1."""

import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import typer

import privdl.cli
from privdl.cli import site
from privdl.cli.output import note
from privdl.errors import BudgetExceeded, PrivdlError

# Plain help: Rich's would take longer to load than all the rest.
app = typer.Typer(
    help="Private learning and privacy accounting across sites that cannot share rows.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They print local variables, which may hold rows.
)
app.add_typer(site.app, name="site")
# A module's function of the same name is a command.
for name in (found.name for found in pkgutil.iter_modules(privdl.cli.__path__)):
    if name not in ("app", "site") and hasattr(
        module := importlib.import_module(f"privdl.cli.{name}"), name
    ):
        app.command()(getattr(module, name))


def main(arguments: Sequence[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            app(arguments, prog_name="privdl")
        except (PrivdlError, OSError) as error:
            refused = isinstance(error, BudgetExceeded)
            note(f"{'Refused' if refused else 'Error'}: {error}")
            sys.exit(3 if refused else 2)
