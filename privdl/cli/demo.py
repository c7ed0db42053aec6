"""`privdl demo`."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from privdl.cli import options
from privdl.cli.output import note, progress_bar, say, show_json, show_table


def demo(
    out: Annotated[Path | None, Option(help="A new folder. [default: privdl-demo]")] = None,
    json: options.Json = False,
) -> None:
    """Make sites from bundled data, train, compare and audit."""
    from privdl.compare.comparison import NOT_PRIVATE
    from privdl.demo.run import run

    folders = (Path("privdl-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    with progress_bar("Running the demo") as progress:
        outcome = run(out, note if json else say, progress)
    if json:
        results = {"comparison": outcome.comparison.records(), "sites": outcome.audit.sites}
        return show_json({"steps": outcome.steps, "report": str(outcome.report)} | results)
    say(f"\n{NOT_PRIVATE}")
    show_table(*outcome.comparison.table())
    say("\nThe audit of the ledgers:")
    show_table(*outcome.audit.tables(len(outcome.audit.accounts))["sites"][:2])
    say(str(outcome.audit))
    say(f"\nOpen {outcome.report} for the report.")
