"""Metrics on raw test rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.core.expressions import Floats
from privdl.core.table import PrivateTable
from privdl.protocols.targets import classes_of, target_of
from privdl.queries import Schema


def labelled(table: PrivateTable) -> PrivateTable:
    """The rows whose target is not missing."""
    target, classes = targets(table), len(classes_of(table.schema))
    return table.take(np.flatnonzero(target < classes if classes else ~np.isnan(target)))


def targets(table: PrivateTable) -> NDArray[Any]:
    return table.columns[target_of(table.schema)]


def scores(schema: Schema, truth: NDArray[Any], expected: Floats) -> dict[str, float]:
    """Each metric that suits the target, the headline first."""
    if not classes_of(schema):
        return _numeric_scores(schema, truth, expected)
    from sklearn.metrics import roc_auc_score

    present = np.unique(truth)
    chance = expected[np.arange(len(truth)), truth].clip(1e-6, 1 - 1e-6)
    found = {
        "accuracy": float(np.mean(expected.argmax(axis=1) == truth)),
        "log_loss": float(-np.log(chance).mean()),
    }
    if len(present) < 2:
        return found
    each = present[1:] if expected.shape[1] == 2 else present
    auc = np.mean([roc_auc_score(truth == c, expected[:, c]) for c in each])
    return {"auc": float(auc)} | found


def _numeric_scores(schema: Schema, truth: Floats, expected: Floats) -> dict[str, float]:
    from sklearn.metrics import mean_poisson_deviance

    found = {"rmse": float(np.sqrt(np.mean((truth - expected) ** 2)))}
    if schema.numeric(target_of(schema)).range[0] == 0:
        found["poisson_deviance"] = float(mean_poisson_deviance(truth, expected.clip(min=0.1)))
    return found
