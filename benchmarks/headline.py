"""The README's picture: AUC against epsilon on Adult over five sites, beside the peers'.

python benchmarks/headline.py DATA_DIR docs/images/headline.png
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from boosting import PEERS, dealt, load

from privdl.report.page import COLOURS, new_plot

SITES, RUNS = 5, 10


def main(data, picture):
    peers = pd.read_csv(PEERS).query("dataset == 'adult' and metric == 'auc'")
    private, tables = peers.query(f"sites == {SITES}"), load(Path(data) / "adult")
    epsilons = sorted(set(private.epsilon))
    figure, axes = new_plot(7.5, 3.3)
    exact = peers.query("method == 'hist_gb'")["mean"].item()
    axes.axhline(exact, color="0.4", linestyle=":", label="pooled rows, not private")
    for delta, dashes, noise in ((1e-6, "-", "delta 1e-6"), (0, "--", "delta 0")):
        means = [np.mean(list(dealt(tables, SITES, e, delta, RUNS))) for e in epsilons]
        axes.plot(epsilons, means, f"o{dashes}", color=COLOURS[0], label=f"privdl, {noise}")
    for method, style, colour, label in (
        ("dp_ebm", "s-", COLOURS[1], "DP-EBM, delta 1e-6"),
        ("diffprivlib", "^--", COLOURS[2], "diffprivlib's best, delta 0"),
    ):
        best = private[private.method.str.match(method)].groupby("epsilon")["mean"].max()
        axes.plot(best.index, best, style, color=colour, label=label)
    axes.set(xscale="log", xlabel="epsilon at each site (lower is more private)", ylabel="test AUC")
    axes.set_title(f"Adult, dealt to {SITES} sites", loc="left")
    axes.set_xticks(epsilons, [f"{e:g}" for e in epsilons])
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
