"""Symmetric matrices held as a diagonal plus a few outer products, so thousands of terms fit."""

from dataclasses import dataclass, replace

import numpy as np

from privdl.core.expressions import Floats


@dataclass(frozen=True)
class Curvature:
    """diag(`diagonal`) + Σ weight·v·v′, over `weights` and the lines v of `vectors`."""

    diagonal: Floats
    vectors: Floats
    weights: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Curvature":
        values, vectors = np.linalg.eigh(matrix)
        return cls(np.zeros(len(matrix)), vectors.T, values)

    @property
    def entries(self) -> Floats:
        """The diagonal of the whole matrix."""
        return self.diagonal + np.einsum("k,ki,ki->i", self.weights, self.vectors, self.vectors)

    def times(self, lines: Floats) -> Floats:
        """The product with a vector, or with each line of a matrix."""
        return lines * self.diagonal + (lines @ self.vectors.T * self.weights) @ self.vectors

    def ridged(self, ridge: float, factor: float = 1.0) -> "Curvature":
        """(This + ridge·I) · factor."""
        return Curvature((self.diagonal + ridge) * factor, self.vectors, self.weights * factor)

    def solve(self, vector: Floats, damping: float = 0.0) -> Floats:
        """(A² + damping²·I)⁻¹·A·vector, which is the real part of (A + i·damping·I)⁻¹·vector."""
        diagonal, vectors = self.diagonal + 1j * damping, self.vectors
        if len(vector) <= 2 * len(vectors):
            whole = np.diag(diagonal) + vectors.T * self.weights @ vectors
            return np.linalg.solve(whole, vector).real.astype(float)
        # Woodbury's identity, which solves for one number an outer product.
        scaled = vectors / diagonal
        inner = np.eye(len(vectors)) + self.weights[:, None] * (scaled @ vectors.T)
        parts = np.linalg.solve(inner, self.weights * (scaled @ vector))
        return np.real(vector / diagonal - parts @ scaled)

    def secant(self, move: Floats, change: Floats) -> "Curvature":
        """BFGS, with Powell's damping: `move` lowered the gradient by `change`."""
        foreseen = self.times(move)
        expected, seen = move @ foreseen, move @ change
        if not expected > 1e-200:
            return self
        if seen < 0.2 * expected:
            change = foreseen + (change - foreseen) * 0.8 * expected / (expected - seen)
        added = change / np.sqrt(move @ change), foreseen / np.sqrt(expected)
        weights = np.append(self.weights, [1, -1])
        return replace(self, vectors=np.vstack([self.vectors, *added]), weights=weights)
