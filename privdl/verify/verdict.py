"""What a test of a privacy claim found."""

from dataclasses import asdict, dataclass
from typing import Any

from privdl.results import BaseResult


@dataclass(frozen=True, repr=False)
class Verdict(BaseResult):
    """`findings` are the violations. With none, the claim survived this test and no more.

    Attributes
    ----------
    findings : tuple of str
    evidence : str
        What was measured, in words.
    epsilon, mu, confidence : float or None
        From sampling: lower bounds on the true epsilon and on the true mu of Gaussian DP, and the
        chance that each holds.
    reach : float or None
        From a replay: the largest move of a sum, over its sensitivity.

    Examples
    --------
    >>> from privdl import verify
    >>> verify.sample(lambda bit: bit, 0, 1, epsilon=1, runs=500).to_dict()["violated"]
    True
    """

    findings: tuple[str, ...]
    evidence: str
    epsilon: float | None = None
    mu: float | None = None
    confidence: float | None = None
    reach: float | None = None

    @property
    def violated(self) -> bool:
        return bool(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """`violated` and the attributes, as JSON values."""
        return {"violated": self.violated, **asdict(self), "findings": list(self.findings)}

    def __repr__(self) -> str:
        heading = "Violation found." if self.findings else "No violation found."
        return " ".join((heading, *self.findings, self.evidence))
