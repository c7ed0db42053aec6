"""`privdl schema`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from privdl.cli import options
from privdl.cli.output import note, show_json
from privdl.errors import InputError


def draft(
    file: Annotated[Path, Argument(metavar="FILE", help="Any table that `site init` takes.")],
    out: Annotated[Path | None, Option(help="Write the TOML to this new file.")] = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Write a schema to fill in, from a table's headings alone."""
    from privdl.ingest import advice
    from privdl.ingest.tables import read_header
    from privdl.writing import replacing

    if out and out.exists() and out.stat().st_size:
        raise InputError(f"{out} exists, and what it holds would be lost. Give another name.")
    header = read_header(file, options.DialectOptions(separator, None, encoding).of(file))
    text = advice.draft(header)
    if out:
        with replacing(out) as stream:
            stream.write(text)
        note(f"Fill in {out}, then try it with `privdl site init --dry-run`.")
    if json:
        show_json({"columns": [name.strip() for name in header if name.strip()], "toml": text})
    elif not out:
        print(text, end="")
