"""`privdl site export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from privdl.cli import options
from privdl.cli.output import note, say, show_json


def export(
    folder: options.Folder,
    out: Annotated[Path, Option(help="Where to write the ledger, as JSON.")],
    json: options.Json = False,
) -> None:
    """Write the ledger for an auditor: no rows, queries or answers."""
    from privdl import audit

    records = audit.export(folder, out)
    for fault in records.faults:
        note(f"Warning: {fault}")
    if json:
        return show_json({"file": str(out), "entries": len(records.rows), "receipt": records.head})
    say(f"Wrote {len(records.rows):,} entries to {out}.\nReceipt: {records.head}")
