"""What each of a learner's constants is worth, on some tables, checked on others.

    python benchmarks/ablate.py DATA_DIR boosting --on adult hpc --check credit hotel [CHANGE...]

A CHANGE is `ridge=(1,1)`, or several such joined by semicolons, or a bare name, which is halved and
doubled. With none, every constant is. A name may be dotted, as `locating.crowded` is. `--search
PAIRS` moves the named constants together by stochastic approximation (Spall 1992), and checks them.

It works for any protocol whose `tuning` is a frozen dataclass. A figure is the mean change in log
loss or RMSE, in percent, over the tables, epsilons and both kinds of noise, under the same seeds.
"""

import argparse
import ast
from dataclasses import fields, replace
from functools import cache
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import ClassVar

import numpy as np
from boosting import fit, load, score

from privdl.protocols.registry import protocol_type

DELTAS = (0, 1e-6)
PROBE, RATE = 0.22, 0.1  # A search's, in the logarithms of the constants.


@cache
def tuned(kind, tuning):
    """The protocol, with other constants."""
    if "tuning" in kind.model_fields:
        return kind(tuning=tuning)
    members = {"tuning": tuning, "__annotations__": {"tuning": ClassVar}, "__module__": __name__}
    return type(kind.__name__, (kind,), members)()


@cache
def log_of_loss(kind, tuning, folder, epsilon, delta, seed):
    train, test = load(folder)
    return np.log(score(fit(tuned(kind, tuning), [train], epsilon, delta, seed), test, "log_loss"))


def changed(tuning, change):
    """The constants, with new values for some names, which may be dotted."""
    for name, value in change.items():
        first, _, rest = name.partition(".")
        inner = changed(getattr(tuning, first), {rest: value}) if rest else value
        tuning = replace(tuning, **{first: inner})
    return tuning


def scaled(value, factors):
    """A constant, or each part of a tuple, times its factor. Whole numbers stay whole."""
    if isinstance(value, tuple):
        return tuple(map(scaled, value, np.broadcast_to(factors, len(value))))
    product = value * float(np.squeeze(factors))
    return round(product) if isinstance(value, int) else float(f"{product:.3g}")


def changes(tuning, texts):
    """Each change to try, as keywords."""
    for text in texts:
        if "=" in text:
            settings = (part.split("=") for part in text.split(";"))
            yield {name: ast.literal_eval(value) for name, value in settings}
        else:
            yield from ({text: scaled(attrgetter(text)(tuning), factor)} for factor in (0.5, 2))


def searched(kind, tuning, names, folders, epsilons, pairs):
    """The named constants, after so many pairs of fits under opposite random changes."""
    cuts = np.cumsum([np.size(attrgetter(name)(tuning)) for name in names])
    rng, path = np.random.default_rng(0), [np.zeros(cuts[-1])]

    def at(logs):
        factors = zip(names, np.split(np.exp(logs), cuts[:-1]), strict=True)
        return {name: scaled(attrgetter(name)(tuning), factor) for name, factor in factors}

    for seed in range(1000, 1000 + pairs):
        epsilon = np.exp(rng.uniform(*np.log([min(epsilons), max(epsilons)])))
        case = rng.choice(folders), float(f"{epsilon:.2g}"), float(rng.choice(DELTAS)), seed
        signs = rng.choice([-1, 1], cuts[-1])
        probes = (changed(tuning, at(path[-1] + side * signs)) for side in (PROBE, -PROBE))
        up, down = (log_of_loss(kind, probe, *case) for probe in probes)
        path.append(path[-1] - RATE * np.clip(up - down, -0.1, 0.1) * signs / (2 * PROBE))
    return at(np.mean(path[2 * pairs // 3 :], axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("protocol", type=protocol_type)
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--on", nargs="+", required=True, metavar="TABLE")
    parser.add_argument("--check", nargs="+", default=[], metavar="TABLE")
    parser.add_argument("--epsilon", nargs="+", type=float, default=[0.1, 1, 4])
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--search", type=int, metavar="PAIRS")
    args = parser.parse_intermixed_args()
    kind, tuning = args.protocol, args.protocol().tuning
    sets = {part: [args.data / name for name in getattr(args, part)] for part in ("on", "check")}
    values = {field.name: getattr(tuning, field.name) for field in fields(tuning)}
    texts = args.changes or [n for n, value in values.items() if isinstance(value, float | tuple)]
    if args.search:
        trials = [searched(kind, tuning, texts, sets["on"], args.epsilon, args.search)]
    else:
        trials = changes(tuning, texts)
    for change in trials:
        other, line = changed(tuning, change), []
        for part, folders in sets.items():
            cases = product(folders, args.epsilon, DELTAS, range(args.runs))
            gaps = [log_of_loss(kind, other, *c) - log_of_loss(kind, tuning, *c) for c in cases]
            if gaps:
                error = np.std(gaps) / len(gaps) ** 0.5
                line.append(f"{part} {100 * np.mean(gaps):+.2f} ± {100 * error:.2f}%")
        print(*line, ";".join(f"{n}={value}" for n, value in change.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
