"""FedReBoot against FedAvg on Fashion-MNIST: test accuracy by round. Neither is private.

    python benchmarks/fashion.py FOLDER --out fashion.csv --plot fashion.png

FOLDER holds the four `*-ubyte.gz` files. The sites share 10,000 labelled training images at
random, and the centre holds the other 50,000 without labels. Each round is saved as it ends.
Without FOLDER, the plot is drawn from the saved rounds. Needs the extra `torch`.
"""

import argparse
import csv
import gzip
import time
from pathlib import Path
from typing import Any

import numpy as np

from privdl.baselines.neural import Training, fed_avg, fed_reboot
from privdl.baselines.parts import Part
from privdl.errors import InputError, validating

LABELLED = 10_000
SIDE = 28


def read(folder: Path, split: str) -> Part:
    def values(name: str, header: int) -> Any:
        path = folder / f"{split}-{name}-ubyte.gz"
        with validating(str(path)):
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    pixels, labels = values("images-idx3", 16), values("labels-idx1", 8)
    if len(pixels) != len(labels) * SIDE**2:
        raise InputError(f"{folder}: the {split} files do not hold one 28 by 28 image a label.")
    return pixels.reshape(-1, 1, SIDE, SIDE).astype(np.float32) / 127.5 - 1, labels


def small_cnn(seed: int) -> Any:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def run(options: argparse.Namespace) -> None:
    (x, y), (test_x, test_y) = read(options.folder, "train"), read(options.folder, "t10k")
    order = np.random.default_rng(options.seed).permutation(len(y))
    parts = [(x[rows], y[rows]) for rows in np.array_split(order[:LABELLED], options.sites)]
    start, unlabelled = small_cnn(options.seed), x[order[LABELLED:]]
    schedule = options.rounds, Training(local_epochs=options.epochs)
    # One seed for both, so that their first rounds combine the very same local networks.
    fits = {
        "FedAvg": fed_avg(start, parts, np.random.default_rng(options.seed), *schedule),
        "FedReBoot": fed_reboot(
            start, parts, unlabelled, np.random.default_rng(options.seed), *schedule
        ),
    }
    with options.out.open("w", newline="", buffering=1) as file:
        table = csv.writer(file)
        table.writerow(["method", "round", "accuracy", "bits", "cpu_seconds"])
        for _ in range(options.rounds):
            for method, rounds in fits.items():
                began = time.process_time()
                fit = next(rounds)
                seconds = round(time.process_time() - began, 2)
                accuracy = np.mean(fit.predict(test_x) == test_y)
                table.writerow([method, fit.meter.rounds, accuracy, fit.meter.bits, seconds])
                print(f"{method} (not private), round {fit.meter.rounds}: {accuracy:.4f}")


def plot(results: Path, image: Path) -> None:
    from privdl.report.page import COLOURS, new_plot

    with validating(str(results)), results.open(newline="") as file:
        rows = list(csv.DictReader(file))
    figure, axes = new_plot()
    for method, colour in zip(("FedReBoot", "FedAvg"), COLOURS, strict=False):
        points = [(int(r["round"]), float(r["accuracy"])) for r in rows if r["method"] == method]
        axes.plot(*zip(*points, strict=True), ".-", color=colour, label=f"{method}, not private")
    axes.set(xlabel="round", ylabel="test accuracy on Fashion-MNIST")
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(image, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("fashion.csv"))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=10, help="local epochs in a round")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (options.folder or options.plot):
        parser.error("Give the folder of Fashion-MNIST, or --plot to draw saved rounds.")
    if options.sites < 1 or options.seed < 0:
        parser.error("--sites must be at least 1, and --seed at least 0.")
    try:
        if options.folder:
            run(options)
        if options.plot:
            plot(options.out, options.plot)
    except (InputError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
