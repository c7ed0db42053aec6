"""`privdl train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from privdl.cli import options
from privdl.cli.output import progress_bar, say, show_json


def train(
    sites: options.Sites,
    epsilon: options.Epsilon,
    out: Annotated[Path, Option(help="Where to write the model, as JSON.")],
    protocol: Annotated[str, Option(help="The learner.")] = "boosting",
    delta: options.Delta = 0,
    family: options.Family = None,
    settings: options.Settings = None,
    holdout: Annotated[float, Option(help="The fraction of rows to keep for `evaluate`.")] = 0,
    resume: Annotated[
        str | None, Option(metavar="PLAN", help="Finish an interrupted fit without paying again.")
    ] = None,
    analyst: options.Analyst = "",
    purpose: options.Purpose = "",
    json: options.Json = False,
) -> None:
    """Fit a model through the sites' oracles."""
    from privdl.files.writing import replacing
    from privdl.protocols.registry import protocol_named

    learner = protocol_named(protocol, options.settings(settings, family))
    oracles = options.open_sites(sites)
    with replacing(out) as file, progress_bar("Training") as progress:
        model = learner.fit(
            oracles,
            epsilon,
            delta,
            analyst=options.analyst_name(analyst),
            purpose=purpose,
            holdout=holdout,
            resume=resume,
            progress=progress,
        )
        file.write(model.model_dump_json())
    if json:
        summary = model.model_dump(mode="json", include={"protocol", "guarantee", "rounds", "bits"})
        return show_json({"model": str(out), "text": model.hypothesis.text} | summary)
    say(f"{model}\nWrote {out}, after {model.rounds} round(s) and {model.bits:,} bits.")
