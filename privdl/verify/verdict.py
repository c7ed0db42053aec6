"""What a test of a privacy claim found."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Verdict:
    """`findings` are the violations. With none, the claim survived this test and no more."""

    findings: tuple[str, ...]
    evidence: str  # What was measured, in words.
    epsilon: float | None = None  # From sampling: a lower bound on the true epsilon,
    mu: float | None = None  # on the true mu of Gaussian DP,
    confidence: float | None = None  # and the chance that each holds.
    reach: float | None = None  # From a replay: the largest move of a sum, over its sensitivity.

    @property
    def violated(self) -> bool:
        return bool(self.findings)

    def __repr__(self) -> str:
        heading = "Violation found." if self.findings else "No violation found."
        return " ".join((heading, *self.findings, self.evidence))
