"""Receipts: hashes held by somebody else, which expose a ledger that was cut or rewritten."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from privdl.errors import InputError, validating

_RECEIPT = re.compile(r"(?:(.*)=)?([0-9a-fA-F]{64})", re.DOTALL)


def check_receipts(
    receipts: Iterable[str | Path], hashes: Mapping[str, set[str]]
) -> tuple[list[str], set[str]]:
    """The findings, and the sites that a receipt vouches for. `hashes` holds each site's chain."""
    findings, vouched = [], set()
    for given in receipts:
        for site, receipt in _read(given, hashes):
            holders = {name for name, chain in hashes.items() if receipt.lower() in chain}
            vouched |= holders
            if not holders:
                findings.append(
                    f"{f'{site}: its ledger lacks' if site else 'No ledger has'} the entry of "
                    f"receipt {receipt}. It was cut short, rewritten or restored from a copy, or "
                    "the receipt is from another ledger."
                )
    return findings, vouched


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
