"""What the centre fits to the examples that it receives.

`Tree` and `Separator` are dataclasses of JSON values, so they can be sent back to the sites.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from privdl.baselines.fit import Predictor
from privdl.baselines.parts import Array
from privdl.baselines.wire import rounded
from privdl.errors import InputError

Learner = Callable[[Array, Array, np.random.Generator], Predictor]


@dataclass(frozen=True)
class Tree:
    """A node is a label, or [column, threshold, whether missing goes left, left, right].

    Examples
    --------
    >>> import numpy as np
    >>> from privdl.baselines import Tree
    >>> Tree([0, 0.5, True, 0, 1])(np.array([[0.2], [0.8]])).astype(int).tolist()
    [0, 1]
    """

    root: Any

    @classmethod
    def fit(cls, x: Array, y: Array, rng: np.random.Generator, depth: int = 2) -> Self:
        from sklearn.tree import DecisionTreeClassifier

        # scikit-learn works in float32, so it is given ranks, which any magnitude survives.
        ordered = np.sort(x, axis=0)
        ranks = np.column_stack([*map(np.searchsorted, ordered.T, x.T)])
        model = DecisionTreeClassifier(max_depth=depth, random_state=_seed(rng))
        tree = model.fit(np.where(np.isnan(x), np.nan, ranks), y).tree_

        def node(at: int) -> Any:
            if tree.children_left[at] < 0:
                return int(model.classes_[tree.value[at].argmax()])
            left, right = node(tree.children_left[at]), node(tree.children_right[at])
            if left == right:
                return left
            column = int(tree.feature[at])
            below = (ranks[:, column] <= tree.threshold[at]) & ~np.isnan(x[:, column])
            threshold = float(x[below, column].max())
            return [column, threshold, int(tree.missing_go_to_left[at]), left, right]

        return cls(node(0))

    def __call__(self, x: Array) -> Array:
        if isinstance(self.root, int):
            return np.full(len(x), self.root)
        column, threshold, missing_left, left, right = self.root
        goes_left = (x[:, column] <= threshold) | (np.isnan(x[:, column]) & bool(missing_left))
        return np.where(goes_left, Tree(left)(x), Tree(right)(x))


@dataclass(frozen=True)
class Separator:
    """A linear separator through the origin. Add a column of ones for an intercept.

    Examples
    --------
    >>> import numpy as np
    >>> from privdl.baselines import Separator
    >>> Separator([1.0, -1.0])(np.array([[2.0, 1.0], [1.0, 2.0]])).astype(int).tolist()
    [1, 0]
    """

    weights: list[float]

    @classmethod
    def fit(cls, x: Array, y: Array, rng: np.random.Generator) -> Self:
        """Logistic regression with almost no penalty, which separates a sample where it can."""
        from sklearn.linear_model import LogisticRegression

        if np.isnan(x).any():
            raise InputError("A separator takes no missing values. Fill them, or use Tree.fit.")
        # Boosting draws rows ever nearer the boundary. Whitened, they keep a margin that the
        # penalty and the solver's tolerance do not swamp.
        whiten = np.linalg.pinv(np.linalg.qr(x, mode="r")) * np.sqrt(len(x))
        white = x @ whiten
        # Mirroring leaves the solution as it is, and gives a sample of one class the other.
        model = LogisticRegression(fit_intercept=False, max_iter=1000, tol=1e-6)
        weights = np.full(2 * len(y), 1e4)  # So heavy that the default penalty hardly counts.
        model.fit(np.vstack([white, -white]), np.concatenate([y, 1 - y]), weights)
        return cls([rounded(weight) for weight in whiten @ model.coef_[0]])

    def __call__(self, x: Array) -> Array:
        return x @ self.weights > 0


def boosted_trees(x: Array, y: Array, rng: np.random.Generator) -> Predictor:
    """scikit-learn's gradient boosting, with trees small enough for a few thousand examples."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    seen = ~np.isnan(x).all(axis=0)  # A column with no values cannot be binned.
    if y.min() == y.max() or not seen.any():
        return lambda rows: np.full(len(rows), y.mean())
    model = HistGradientBoostingClassifier(
        max_depth=4, early_stopping=False, random_state=_seed(rng)
    ).fit(x[:, seen], y)
    return lambda rows: model.predict_proba(rows[:, seen])[:, 1]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
