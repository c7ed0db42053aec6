"""CPU seconds from a DataFrame of a million rows to a logistic model, at epsilon 1.

python benchmarks/regression_speed.py DATA/adult PEER_PYTHON

The rows are resampled from the table. The peer's time includes encoding them by the schema.
Noise changes how many steps either takes, so each time is the median of five.
"""

import subprocess
import sys
import time
import timeit
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd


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


def main():
    folder, other = Path(sys.argv[1]), sys.argv[2:]
    fit = (ours if other else peer)(folder)
    frame = pd.read_csv(folder / "train.csv.gz").sample(10**6, replace=True, random_state=0)
    fit(frame[:5000])  # Imports that load on first use.
    times = timeit.repeat(lambda: fit(frame), timer=time.process_time, number=1, repeat=5)
    print(f"{'glm' if other else 'diffprivlib'}: {np.median(times):.2f} s", flush=True)
    if other:
        subprocess.run([other[0], __file__, str(folder)], check=True)


if __name__ == "__main__":
    main()
