"""Cross-validation in which one row cannot move another from fold to fold."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator

from privdl.errors import InputError
from privdl.estimators.arrays import as_frame


class KeyedKFold(BaseCrossValidator):
    """Folds by a keyed hash of each row, or of its group.

    `train_test_split` and `cv=5` split by position, so adding one row can change many rows of a
    training set, and a fit's epsilon says little about the whole table. Here it changes only
    itself, and each fit's guarantee holds for the whole table. Folds are about equal in size.
    Equal rows share a fold, so where many are equal, pass an id as `groups`.

    Parameters
    ----------
    n_splits : int, default 5
        The number of folds. For one 80/20 split, take the first of five.
    key : str, default ""
        Another key gives other folds. It need not be secret, but must not depend on the rows.

    Examples
    --------
    >>> from privdl import KeyedKFold
    >>> rows = [[age] for age in range(20, 90)]
    >>> train, test = next(KeyedKFold(5).split(rows))
    >>> fewer, _ = next(KeyedKFold(5).split(rows[1:]))
    >>> set(fewer + 1) == set(train) - {0}
    True
    """

    def __init__(self, n_splits: int = 5, *, key: str = "") -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise InputError(f"n_splits must be a whole number from 2, not {n_splits!r}.")
        self.n_splits: int = n_splits
        self.key: str = key

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_masks(self, X: Any, y: Any, groups: Any) -> Iterator[NDArray[np.bool_]]:
        # y is left out: `cross_val_predict` recodes it, by the labels that other rows have.
        key = hashlib.sha256(str(self.key).encode()).hexdigest()[:16]
        source = X if groups is None else groups
        frame = as_frame(source)
        table = pd.DataFrame(np.asarray(source, object) if frame is None else frame)
        hashes = np.zeros(len(table), np.uint64)
        for _, cells in table.items():
            positions, distinct = cells.factorize()  # Position −1 is an empty cell.
            texts = np.array([*map(_spelling, distinct.tolist()), ""], object)
            hashes = pd.util.hash_array(hashes + pd.util.hash_array(texts, hash_key=key)[positions])
        folds = hashes % self.n_splits
        return (folds == fold for fold in range(self.n_splits))


def _spelling(cell: Any) -> str:
    """One text for 7, 7.0 and "7": which of them a frame holds depends on its other rows."""
    try:
        return repr(float({"true": 1, "false": 0}.get(str(cell).lower(), cell)) + 0.0)
    except (TypeError, ValueError, OverflowError):
        return str(cell)
