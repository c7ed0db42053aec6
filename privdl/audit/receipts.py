"""Receipts: hashes held by somebody else, which expose a ledger that was cut or rewritten."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from privdl.audit.accounts import Account
from privdl.audit.records import Records
from privdl.audit.tables import some_of
from privdl.errors import InputError, validating

_RECEIPT = re.compile(r"(?:(.*)=)?([0-9a-fA-F]{64})", re.DOTALL)


def check_receipts(
    receipts: Iterable[str | Path],
    chains: Sequence[tuple[Records, Account]],
    findings: list[str],
    notes: list[str],
) -> list[Account]:
    """The ledgers' accounts, each with a finding for any receipt of its site that it lacks."""
    hashes: dict[str, set[str]] = {account.site: set() for _, account in chains}
    given = [pair for each in receipts for pair in _read(each, hashes)]
    for records, account in chains if given else ():
        hashes[account.site].update(row[2] for row in records.rows)
    accounts, vouched = [account for _, account in chains], set[str]()
    for site, receipt in dict.fromkeys(given):
        holders = {name for name, chain in hashes.items() if receipt.lower() in chain}
        vouched |= holders or ({site} if site else hashes.keys())
        if holders:
            continue
        text = (
            f"{f'{site}: its ledger lacks' if site else 'No ledger has'} the entry of receipt "
            f"{receipt}. It was cut short, rewritten or restored from a copy, or the receipt is "
            "from another ledger."
        )
        if any(e[1] == "recovery" for a in accounts if site in (None, a.site) for e in a.events):
            text += (
                " A recovery charged for lost entries. Ask the custodian if it covered this one."
            )
        if site not in hashes:
            findings.append(text)
        accounts = [a.with_findings(text) if a.site == site else a for a in accounts]
    if unchecked := [site for site in hashes if site not in vouched]:
        notes.append(
            f"No receipt was checked for {some_of(unchecked)}. Only a receipt held elsewhere "
            "exposes a ledger that was cut short or rewritten whole."
        )
    return accounts


def _read(given: str | Path, sites: Mapping[str, Any]) -> list[tuple[str | None, str]]:
    if not sites:
        raise InputError("A receipt is checked against a ledger, and none was given.")
    if match := _RECEIPT.fullmatch(str(given).strip()):
        return [(match[1], match[2])]
    with validating("A receipt is 64 hexadecimal digits, or a JSON file that holds some"):
        found = list(_within(json.loads(Path(given).read_bytes())))
    # A model may have been trained on more sites than are audited now.
    if not (ours := [(site, receipt) for site, receipt in found if site in sites]):
        raise InputError(f"{given} holds no receipt from {', '.join(sites)}.")
    return list(ours)


def _within(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        site, receipt = value.get("site"), value.get("receipt")
        if isinstance(site, str) and isinstance(receipt, str) and receipt:
            yield site, receipt
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _within(part)
