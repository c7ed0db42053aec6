"""`privdl synthesize` and `privdl sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from privdl.cli import grouping, options
from privdl.cli.output import say, show_json, writing
from privdl.errors import InputError

if TYPE_CHECKING:
    from privdl.analyses.synthetic import Synthesizer

Rows = Annotated[int | None, Option(min=0, help="How many. [default: about as many as are real]")]
Seed = Annotated[int | None, Option(min=0, help="To draw the same rows again.")]
_MARK = r"\Asynthetic_*,.*\n(synthetic,|\Z)"  # The first heading, and the first cell under it.


def synthesize(
    sites: options.Sites,
    *,
    out: Annotated[
        Path | None,
        Option(help="NAME.json for the synthesizer; or NAME.csv for rows, and NAME.json too."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="COL", help="Repeats. [default: all]")
    ] = None,
    target: Annotated[str | None, Option(help="The column whose relations matter most.")] = None,
    where: grouping.Filters = None,
    rows: Rows = None,
    seed: Seed = None,
    spend: options.SpendingOptions,
    json: options.Json = False,
) -> None:
    """Learn to make synthetic rows. `sample` then gives any number, free."""
    from privdl.analyses import synthetic
    from privdl.writing import check_replaceable

    kind = out.suffix.lower() if out else ""
    if kind not in (".json", ".csv") and (out or not spend.dry_run):
        raise InputError("Give --out NAME.json for the synthesizer, or NAME.csv for rows as well.")
    if kind == ".json" and (rows, seed) != (None, None):
        raise InputError("--rows and --seed are for a file of rows. Give --out NAME.csv.")
    if out and kind == ".csv":
        check_replaceable(out, _MARK)
    saved = out and (out if kind == ".json" else out.with_suffix(".json"))
    with spend.on(sites, json) as oracles:
        with writing(saved, "privdl-synthesizer") as file:
            model = synthetic.synthesize(
                oracles, column, target=target, where=where, **spend.keywords
            )
            file.write(model.model_dump_json())
        if out and kind == ".csv":
            _write_rows(model, out, rows, seed)
        written = [str(path) for path in dict.fromkeys((saved, out))]
        if json:
            return show_json({"files": written} | model.to_dict())
        say(f"{model}\nWrote {' and '.join(written)}.")


def sample(
    file: Annotated[Path, Argument(metavar="SYNTHESIZER.json")],
    out: Annotated[Path, Option(help="The CSV file to write.")],
    rows: Rows = None,
    seed: Seed = None,
    json: options.Json = False,
) -> None:
    """Write synthetic rows from what `synthesize` saved. Free."""
    from privdl.analyses.synthetic import Synthesizer

    if out.suffix.lower() != ".csv":
        raise InputError(f"--out takes a name that ends in .csv, not {out.name}.")
    _write_rows(model := Synthesizer.read(file), out, rows, seed)
    count = model.rows if rows is None else rows
    if json:
        return show_json({"files": [str(out)], "rows": count})
    say(f"Wrote {count:,} synthetic rows to {out}.")


def _write_rows(model: "Synthesizer", out: Path, rows: int | None, seed: int | None) -> None:
    from privdl.writing import replacing

    with replacing(out, _MARK) as file:
        model.write_csv(file, rows, seed=seed)
