"""`privdl study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from privdl.cli import options
from privdl.cli.output import say, show_json, show_records, writing
from privdl.errors import InputError

if TYPE_CHECKING:
    from privdl.study import Study

StudyFile = Annotated[Path, Argument(metavar="STUDY.json")]


def open(
    sites: options.Sites,
    epsilon: Annotated[float, Option(help="The whole study's budget at each site.")],
    out: Annotated[Path, Option(help="The file that will stand for the sites.")],
    delta: Annotated[float, Option(help="Above 0, calls get far less noise.")] = 0,
    shared: options.Shared = False,
    resume: options.Resume = None,
    dry_run: options.DryRun = False,
    analyst: options.Analyst = "",
    purpose: options.Purpose = "",
    json: options.Json = False,
) -> None:
    """Charge one budget, for later commands to divide with --share."""
    from privdl.study import Study

    if out.exists():
        raise InputError(f"{out} exists, and may stand for a study. Give another name.")
    with (
        options.spending_on(sites, dry_run, json) as oracles,
        writing(None if dry_run else out) as file,
    ):
        study = Study(
            oracles, epsilon, delta, shared=shared, analyst=analyst, purpose=purpose, resume=resume
        )
        file.write(study.to_json())
    _show(study, json)


def status(file: StudyFile, json: options.Json = False) -> None:
    """Show a study's calls, and the share that is left."""
    from privdl.study import Study

    _show(Study.open(file), json)


def cancel(file: StudyFile, json: options.Json = False) -> None:
    """Refund a study that no call has used."""
    from privdl.study import Study

    (study := Study.open(file)).cancel()
    _show(study, json)


def _show(study: "Study", json: bool) -> None:
    if json:
        return show_json(study.to_dict())
    say(repr(study))
    show_records(study.to_dict()["calls"])
