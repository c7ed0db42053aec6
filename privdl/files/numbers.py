"""Reading one number from text. The result depends on that text and the notation alone."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from privdl.errors import InputError

Mark = Literal[".", ","]

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’.,])\d{3}(?:\1\d{3})*(?!\1)([.,]\d+)?", re.ASCII)


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers: its decimal mark, and whether that is known or only likely."""

    decimal: Mark = "."
    certain: bool = True

    def read(self, text: str) -> float | None:
        """The number that `text` spells, or None. Raises InputError where it could be two."""
        text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
        if grouped := _GROUPED.fullmatch(text):
            mark, fraction = grouped.groups()
            could_be_decimal = mark in ".," and not fraction and text.count(mark) == 1
            if could_be_decimal and mark != self.decimal and not self.certain:
                raise InputError(
                    f"{text!r} could be {text.replace(mark, '')} or {text.replace(mark, '.')}. "
                    "Name the decimal mark: --decimal . or --decimal ,"
                )
            if not could_be_decimal or mark != self.decimal:
                text = text.replace(mark, "")
        text = text.replace(",", ".")
        return float(text) if _PLAIN.fullmatch(text) else None
