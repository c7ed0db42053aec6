"""`privdl verify`."""

import importlib
import runpy
import sys
from contextlib import redirect_stdout
from json import dumps, loads
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from privdl.cli import options
from privdl.cli.output import say, show_json
from privdl.errors import InputError, validating

Input = Annotated[str, Option(help="One of FUNCTION's two neighbouring inputs, as JSON.")]


def verify(
    function: Annotated[
        str | None,
        Argument(help="FILE.py:NAME or MODULE:NAME, which is run. [default: privdl's own claims]"),
    ] = None,
    first: Input = "",
    second: Input = "",
    epsilon: Annotated[float | None, Option(help="What FUNCTION claims.")] = None,
    delta: Annotated[float, Option(help="What FUNCTION claims.")] = 0,
    releases: Annotated[
        Path | None, Option(help="What FUNCTION claims to release: tests their trade-off curve.")
    ] = None,
    runs: Annotated[int, Option(help="On each input. Oracles and fits get fewer.")] = 100_000,
    confidence: Annotated[float, Option(help="That a true claim passes.")] = 0.95,
    only: Annotated[str, Option(help="Of privdl's own checks, those with this in the name.")] = "",
    fits: Annotated[bool, Option("--fits", help="Also sample whole fits. Slow.")] = False,
    seed: Annotated[int | None, Option(help="Check privdl with seeded, simulated noise.")] = None,
    *,
    dialect: options.DialectOptions,
    json: options.Json = False,
) -> None:
    """Search for a violation of a privacy claim. Exits 1 if one is found."""
    from privdl.accounting import read_releases
    from privdl.verify import sample, suite

    written = dialect.of(*filter(None, [releases]))
    if function is None:
        if first or second or delta or releases or epsilon is not None:
            raise InputError("Inputs and a claim are for a function. Name it, as in mine.py:count.")
        results: Any = suite(only, runs=runs, confidence=confidence, seed=seed, fits=fits)
    else:
        if only or fits or seed is not None:
            raise InputError("--only, --fits and --seed are for privdl's own checks.")
        inputs = _input("--first", first), _input("--second", second)
        if dumps(inputs[0]) == dumps(inputs[1]):
            raise InputError("--first and --second are equal, so no claim could fail. Change one.")
        claim: dict[str, Any] = {"epsilon": epsilon, "delta": delta}
        claim["releases"] = releases and read_releases(releases, written)
        with redirect_stdout(sys.stderr):  # What the function prints is not our result.
            verdict = sample(_load(function), *inputs, runs=runs, confidence=confidence, **claim)
        results = [(function, verdict)]
    checks = []
    for name, verdict in results:
        checks.append({"name": name} | verdict.to_dict())
        if not json:
            say(f"{name}: {verdict}")
    failed = sum(check["violated"] for check in checks)
    if json:
        show_json({"violated": failed > 0, "checks": checks})
    elif len(checks) > 1:
        found = f"Violations found in {failed} of" if failed else "No violation found in"
        say(f"{found} {len(checks)} checks.")
    raise Exit(1 if failed else 0)


def _input(option: str, text: str) -> Any:
    with validating(f"{option} takes JSON, as in {option} '[0, 1]'"):
        return loads(text)


def _load(address: str) -> Any:
    place, _, name = address.rpartition(":")
    if not place:
        raise InputError(f"Name the function as FILE.py:NAME or MODULE:NAME, not {address!r}.")
    script = place.endswith(".py")
    # As Python would for a script or for -m, so that the code finds its neighbours.
    sys.path.append(str(Path(place).resolve().parent if script else Path.cwd()))
    try:
        names = runpy.run_path(place) if script else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {place}: {type(error).__name__}: {error}") from None
    if not callable(names.get(name)):
        raise InputError(f"{place} has no function {name!r}.")
    return names[name]
