"""Matching what people type to the names that are expected."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from privdl.errors import InputError


def fold(text: str) -> str:
    """`text` without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_label(text: str) -> str:
    """The same, and without a full stop that was typed after a word."""
    return re.sub(r"(?<=[^\W\d])\.$", "", fold(text))


def fold_site(name: str) -> str:
    """A site's name, in which a space, a hyphen and an underscore are alike."""
    return re.sub(r"[\s_-]+", " ", fold_label(name))


def check_site_name(name: object) -> None:
    """A site's name is permanent, and stands in one line of every report."""
    breaks = ("Cc", "Cs", "Zl", "Zp")  # Unicode's control codes, surrogates and line breaks.
    if not (isinstance(name, str) and name.strip() and len(name) <= 200) or any(
        unicodedata.category(letter) in breaks for letter in name
    ):
        raise InputError(
            f"{name!r:.80} cannot name a site. Give name= (--name) one line of 1 to 200 characters."
        )


def match_columns(header: Sequence[str], wanted: Collection[str]) -> dict[str, int]:
    """The position of each wanted column that `header` has. An exact spelling beats a loose one."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, heading in enumerate(header):
        exact.setdefault(heading, []).append(position)
        if heading not in wanted:
            loose.setdefault(_fold_heading(heading), []).append(position)
    found = {}
    for name in wanted:
        positions = exact.get(name) or loose.get(_fold_heading(name), [])
        if len(positions) > 1:
            raise InputError(f"{len(positions)} columns are headed {name!r}. Rename all but one.")
        if positions:
            found[name] = positions[0]
    return found


def _fold_heading(heading: str) -> str:
    return re.sub(r"[ _-]+", "_", fold(heading))
