"""scikit-learn's X and y, as a table with named columns."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from privdl.errors import InputError, validating
from privdl.protocols.targets import target_of
from privdl.queries import Categorical, Oracle, Schema
from privdl.queries.filters import column_named


def is_table(X: Any) -> bool:
    """Whether `X` holds rows, and not sites."""
    if isinstance(X, list | tuple):
        return bool(X) and not any(isinstance(item, Oracle | pd.DataFrame) for item in X)
    marks = ("shape", "__array__", "__arrow_c_stream__")
    return isinstance(X, Mapping | str | PathLike) or any(hasattr(X, mark) for mark in marks)


def named(X: Any, names: Sequence[Any], estimator: str) -> Any:
    """`X` with headings. An array's columns are taken to be `names`."""
    if (frame := as_frame(X)) is not None:
        return frame
    with validating(f"X must be a DataFrame or an array, with the columns {_listed(names)}"):
        cells = np.array(X, object) if isinstance(X, list | tuple) else _unmasked(X)
        array = check_array(cells, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    if array.shape[1] != len(names):
        raise InputError(
            f"X has {array.shape[1]} features, but {estimator} is expecting {len(names)} features "
            f"as input. Give a DataFrame, or these {len(names)} column(s): {_listed(names)}."
        )
    return dict(zip(names, array.T, strict=True))


def headings(X: Any, y: Any, given: Schema, learned: Schema) -> list[Any]:
    """The columns of a fitted `X`, in order. A table that holds its target is taken without it."""
    if (frame := as_frame(X)) is None:
        return [] if y is None else given.sources(given.features)
    outcome = learned.sources([target_of(learned)]) if y is None else []
    return [heading for heading in frame if heading not in outcome]


def labelled(
    X: Any, y: Any, schema: Schema, target: str | None, estimator: str
) -> tuple[Any, Schema]:
    """One table of `X` and `y`, and its schema: the columns of `X`, and a stored target."""
    if y is None:
        if as_frame(X) is None and not isinstance(X, str | PathLike):
            raise InputError(f"{estimator} requires y to be passed, but the target y is None.")
        return X, schema
    spellings = dict(schema.spellings)
    if target is not None:
        schema = Schema.of(schema.columns, column_named(target, schema), schema.ignore)
    target, spec = target_of(schema), schema[target_of(schema)]
    table = named(X, schema.sources(schema.features), estimator)
    if len(set(table)) < len(list(table)):
        raise InputError("Two columns of X have the same heading. Rename one.")
    if not isinstance(y, pd.Series):
        with validating("y must hold one value for each row"):
            cells = np.array(_unmasked(y), object if isinstance(y, list) else None)
            y = pd.Series(cells if cells.ndim == 1 else column_or_1d(cells, warn=True))
    stored = spec.model_dump(include={"range", "categories", "missing"})
    if isinstance(spec, Categorical):
        stored = _classes_in(y, spec) or stored
    kept = schema.lineage(schema.features)
    columns = {name: schema[name] for name in kept} | {target: stored}
    ignore = [name for name in schema.ignore if name in kept]
    spellings.pop(target, None)  # Predictions must be comparable with y, so it is not recoded.
    return dict(table.items()) | {target: y}, Schema.of(columns, target, ignore).spelled(spellings)


def sorted_positions(classes: Sequence[Any]) -> list[int]:
    """The positions of the classes once they are sorted. Numbers go before texts."""
    return sorted(range(len(classes)), key=lambda i: (isinstance(classes[i], str), classes[i]))


def _classes_in(y: pd.Series, spec: Categorical) -> dict[str, Any] | None:
    """Refuse labels that would not equal the predictions. Return the classes if `y` is coded.

    `cross_val_predict` and the voting and stacking classifiers replace each label by its place
    among the sorted labels. The model then learns those codes under their own names, so it is
    right whatever they stand for. A code that is also a category, or stands for missing, could mean
    either, and is never guessed at: one row would then decide what all the others mean.
    """
    found, codes = set(y.dropna().unique().tolist()), range(len(spec.categories))
    if not (unknown := found - {*spec.categories, *spec.missing, ""}):
        return None
    if found == set(codes) and found.isdisjoint([*spec.categories, *spec.missing]):
        return {"categories": np.argsort(sorted_positions(spec.categories)).tolist()}
    advice = "Spell y as the schema does, or use a regressor if it is continuous."
    if found <= set(codes):
        advice += (
            f" cross_val_predict and voting recode labels as 0 to {codes[-1]}: for those, declare "
            "the categories as these numbers or as texts, and give every fit rows of each."
        )
    raise InputError(
        f"y holds {min(unknown, key=str)!r}, and the target's "
        f"categories are {_listed(list(map(repr, spec.categories)))}. {advice}"
    )


def as_frame(X: Any) -> Any:
    """`X` as a mapping from headings to columns, or None if it has no headings."""
    if issparse(X):
        raise InputError("X is sparse, which is not supported. Give a DataFrame or X.toarray().")
    if isinstance(X, pd.DataFrame | Mapping):
        return X
    if hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", (0, 0))) == 2:
        import pyarrow

        return pyarrow.table(X).to_pandas(types_mapper=pd.ArrowDtype)
    return None


def _unmasked(cells: Any) -> Any:
    """With None for each masked cell. scikit-learn would read what lies under the mask."""
    return np.array(cells.tolist(), object) if np.ma.is_masked(cells) else cells


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:30])) + (", ..." if len(names) > 30 else "")
