"""Each site's releases, spent and left, and whether its hash chain is whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from privdl.ledger import Ledger
from privdl.ledger.entries import ENTRY, Cancelled, Reserved, link


@dataclass(frozen=True)
class Audit:
    epsilon: float
    delta: float
    findings: list[str]
    sites: list[dict[str, Any]]
    releases: list[dict[str, Any]]


def audit(ledgers: Sequence[Ledger]) -> Audit:
    """The headline is for a person who is at every site."""
    findings, releases = [], {}
    sites: list[dict[str, Any]] = []
    for ledger in ledgers:
        name, previous = ledger.terms.site, ""
        for number, (body, digest) in enumerate(ledger.records(), 1):
            if link(previous, body) != digest:
                findings.append(f"{name}: entry {number} breaks the hash chain.")
            elif isinstance(entry := ENTRY.validate_json(body), Reserved):
                releases[ledger.terms.ledger, entry.plan] = {
                    "site": name,
                    "time": entry.time,
                    "purpose": entry.purpose,
                    "noise": entry.charge.noise,
                    "epsilon": float(entry.charge.epsilon),
                    "delta": float(entry.charge.delta),
                }
            elif isinstance(entry, Cancelled):
                releases.pop((ledger.terms.ledger, entry.plan), None)
            previous = digest
        (epsilon, delta), left = map(float, ledger.spent()), float(ledger.left().laplace_epsilon)
        sites.append({"site": name, "epsilon": epsilon, "delta": delta, "left": left})
    totals = (sum(site[key] for site in sites) for key in ("epsilon", "delta"))
    return Audit(next(totals), next(totals), findings, sites, list(releases.values()))
