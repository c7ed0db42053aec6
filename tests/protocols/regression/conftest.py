import numpy as np
import pandas as pd
import pytest

from privdl import Schema

TARGETS = {
    "linear": {"range": [-20, 20]},
    "logistic": {"categories": [0, 1]},
    "poisson": {"range": [0, 60]},
    "phase": {"range": [-10, 200]},
}


@pytest.fixture(scope="session")
def simulate():
    """Rows and their schema. Features are standard normal, and share `correlation`."""

    def rows(family, size, beta, intercept=0.0, correlation=0.0, seed=0):
        rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(len(beta))]
        x = rng.normal(size=(size, len(beta))) * (1 - correlation) ** 0.5
        x += rng.normal(size=(size, 1)) * correlation**0.5
        eta = intercept + x @ beta
        y = {
            "linear": lambda: rng.normal(eta),
            "logistic": lambda: (rng.logistic(size=size) < eta) * 1,
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "phase": lambda: rng.normal(eta**2),
        }[family]()
        columns = {name: {"range": [-6, 9]} for name in names} | {"y": TARGETS[family]}
        return pd.DataFrame(x, columns=names).assign(y=y), Schema.of(columns, "y")

    return rows


@pytest.fixture(scope="session")
def column():
    """One column of a model's summary."""
    return lambda model, key="coef": np.array(
        [line[key] for line in model.hypothesis.details["coefficients"]]
    )
