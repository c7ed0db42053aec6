"""CPU seconds from a DataFrame of a million rows to a logistic or a Cox model, at epsilon 1.

python benchmarks/regression_speed.py DATA/adult PEER_PYTHON
python benchmarks/regression_speed.py COHORTS/rotterdam.toml PEER_PYTHON

The rows are resampled from the table. The peer's time includes encoding them by the schema.
Noise changes how many steps either takes, so each time is the median of three.
The peers are diffprivlib and, for a cohort, lifelines.
"""

import subprocess
import sys
import time
import timeit
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

COX_TERMS = "age + meno + size + grade + nodes + hormon + chemo"


def ours(folder):
    from privdl import Budget, Schema, Site
    from privdl.protocols.regression import GLM

    schema = Schema.read(folder / "schema.toml")
    return lambda frame: GLM().fit(Site(frame, schema, Budget(1)), 1)


def peer(folder):
    from diffprivlib.models import LogisticRegression

    schema = tomllib.loads((folder / "schema.toml").read_text())

    def fit(frame):
        parts = [np.ones((len(frame), 1))]
        for name, spec in schema["columns"].items():
            if name == schema["target"]:
                y = (frame[name] == spec["categories"][-1]).to_numpy()
            elif "range" in spec:
                low, high = spec["range"]
                parts.append(((frame[[name]] - low) / (high - low) * 2 - 1).fillna(0).to_numpy())
            else:
                codes = pd.Categorical(frame[name], spec["categories"]).codes
                parts.append(codes[:, None] == np.arange(len(spec["categories"])))
        x = np.hstack(parts)
        x /= np.sqrt(len(parts))
        options = {"data_norm": 1, "fit_intercept": False, "C": 4 * np.expm1(1 / 8)}
        return LogisticRegression(epsilon=1, max_iter=1000, **options).fit(x, y)

    return fit


def our_cox(path):
    from privdl import Budget, Schema, Site
    from privdl.protocols.regression import Cox

    schema, cox = Schema.read(path), Cox(formula=f"Surv(dtime, death) ~ {COX_TERMS}")
    return lambda frame: cox.fit(Site(frame, schema, Budget(1, 1e-7)), 1, 1e-7)


def peer_cox(path):
    from lifelines import CoxPHFitter

    return lambda frame: CoxPHFitter().fit(frame, "dtime", "death", formula=COX_TERMS)


def main():
    path, other = Path(sys.argv[1]), sys.argv[2:]
    cox = path.suffix == ".toml"
    fit = ((peer, ours), (peer_cox, our_cox))[cox][bool(other)](path)
    rows = pd.read_csv(path.with_suffix(".csv.gz") if cox else path / "train.csv.gz")
    frame = rows.sample(10**6, replace=True, random_state=0, ignore_index=True)
    fit(frame[:5000])  # Imports that load on first use.
    times = timeit.repeat(lambda: fit(frame), timer=time.process_time, number=1, repeat=3)
    print(f"{'privdl' if other else 'peer'}: {np.median(times):.2f} s", flush=True)
    if other:
        subprocess.run([other[0], __file__, str(path)], check=True)


if __name__ == "__main__":
    main()
