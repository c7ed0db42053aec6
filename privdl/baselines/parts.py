"""The raw examples that a baseline takes, and the check that keeps private sites away from it."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privdl.errors import InputError

Array = NDArray[Any]
Part = tuple[Array, Array]
"""One site's examples: features with a row for each example, and labels from 0."""


def checked(parts: Sequence[Part], classes: int | None = 2) -> list[Part]:
    """`parts` as arrays of one shape. Some may be empty, but not all.

    Labels are left unchecked if the number of `classes` is not yet known.
    """
    if not isinstance(parts, Sequence) or not all(map(_is_pair_of_arrays, parts)):
        raise InputError(
            "A baseline is not private and takes no site. "
            "Give it a list of (X, y) pairs of numeric NumPy arrays, one pair for each site."
        )
    for number, (x, y) in enumerate(parts):
        if x.ndim < 2 or y.shape != x.shape[:1] or 0 in x.shape[1:]:
            raise InputError(f"Part {number}: X needs columns, and one row for each label in y.")
        if x.shape[1:] != parts[0][0].shape[1:]:
            raise InputError(f"Part {number}: X must have the same columns as in part 0.")
        if np.isinf(x).any():
            raise InputError(f"Part {number}: X holds an infinite value. Clip or drop it.")
        if classes and not np.isin(y, np.arange(classes)).all():
            raise InputError(f"Part {number}: labels must be whole numbers, 0 to {classes - 1}.")
    if not any(len(y) for _, y in parts):
        raise InputError("There are no examples. Give at least one part with rows.")
    return [(x, y.astype(np.int64) if classes else y) for x, y in parts]


def tables(parts: Sequence[Part], missing: bool = False) -> list[Part]:
    """Checked parts with 0/1 labels, whose features are matrices of floats."""
    parts = checked(parts)
    if parts[0][0].ndim != 2:
        raise InputError("X must be a matrix. Flatten each example into one row.")
    if not missing and any(np.isnan(x).any() for x, _ in parts):
        raise InputError("This baseline takes no missing values. Fill or drop them.")
    return [(x.astype(float), y) for x, y in parts]


def sizes(parts: Sequence[Part]) -> Array:
    return np.array([len(y) for _, y in parts])


def require_between(low: float, high: float, **settings: float) -> None:
    for name, value in settings.items():
        if not (isinstance(value, Real) and low < value < high):
            raise InputError(f"{name} must be above {low:g} and below {high:g}, not {value!r}.")


def require_counts(**settings: int) -> None:
    for name, value in settings.items():
        if not (isinstance(value, Integral) and value >= 1):
            raise InputError(f"{name} must be a whole number from 1, not {value!r}.")


def _is_pair_of_arrays(part: object) -> bool:
    return (
        isinstance(part, tuple | list)
        and len(part) == 2
        and all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in part)
    )
