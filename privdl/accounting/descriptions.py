"""From a release as people describe it (epochs, batches, a calendar) to the fields of its kind.

Each function takes the fields that it understands out of `given`, and puts in their place the ones
that are priced. Where a description could be read two ways, it is refused.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from datetime import date
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from privdl.accounting.releases import LARGEST, MAX_COUNT, SMALLEST, checked, checked_whole
from privdl.errors import InputError
from privdl.ingest.names import fold

Fields = dict[str, Any]

SAMPLINGS = {
    "poisson": "poisson",
    "uniformsubset": "uniform_subset",
    **dict.fromkeys(("shuffle", "shuffled", "shuffling", "fixed", "sequential"), "shuffle"),
}
# The length of each period, in days or in calendar months.
_DAYS = {"hourly": 1 / 24, "daily": 1, "weekly": 7, "fortnightly": 14}
_MONTHS = {"monthly": 1, "quarterly": 3, "yearly": 12, "annual": 12, "annually": 12}
FREQUENCIES = {name: name for name in ("once", *_DAYS, *_MONTHS)}
# The fewest days in 0, 1, ..., 11 successive months.
_SHORTEST = (0, 28, 59, 89, 120, 150, 181, 212, 242, 273, 303, 334)
_NEARLY = 1 - 1e-9  # So that 40 / 0.004 is 10,000, whichever way it rounds.
SHUFFLED = (
    "Shuffled or fixed batches use each row at most once an epoch, and get no credit for sampling. "
    "A row that is removed leaves a blank, so that the other batches stay as they are."
)


def named(what: str, text: Any, known: Mapping[str, Any], shown: Iterable[str]) -> Any:
    """What `text` stands for among the `known` names, whatever its case and punctuation."""
    found = known.get(letters(str(text)))
    if found is None:
        raise InputError(f"unknown {what} {text!r:.40}. {suggestion(text, shown)}")
    return found


@lru_cache(maxsize=256)
def letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", fold(text))


def suggestion(text: Any, names: Iterable[str]) -> str:
    names = list(names)
    near = get_close_matches(str(text).casefold(), names, n=1, cutoff=0.7)
    return f"Did you mean {near[0]!r}?" if near else f"Use one of {', '.join(names)}."


def pop_whole(given: Fields, name: str, least: int = 1) -> int:
    """Take out a field that must be a whole number. It is 1 if absent."""
    return checked_whole(name, given.pop(name, 1), least)


def read_clipping(given: Fields) -> None:
    """`clip` bounds the norm of what each row adds to a sum. `noise_multiplier` is scale / clip."""
    if not given.keys() & {"clip", "noise_multiplier"}:
        return
    replaced = given.get("relation") == "replace"
    usual = 1 if replaced else given.get("sensitivity", 1)
    clip = checked("clip", given.pop("clip", usual), SMALLEST, LARGEST)
    implied = {"sensitivity": clip * (2 if replaced else 1)}
    if "noise_multiplier" in given:
        multiplier = checked("noise_multiplier", given.pop("noise_multiplier"), SMALLEST, LARGEST)
        implied["scale"] = multiplier * clip
    for name, value in implied.items():
        if not math.isclose(checked(name, given.get(name, value), 0, LARGEST), value):
            raise InputError(
                f"a clip of {clip:g} makes the {name} {value:g}, not {given[name]:g}. Give either "
                "scale and sensitivity, or noise_multiplier and clip."
            )
        given[name] = value
    given["clipped"] = replaced


def read_batches(given: Fields) -> str | None:
    """Turn `batch_size`, `rows` and `epochs` into a rate and a count. Returns the `sampling`."""
    if given.keys().isdisjoint(("sampling", "epochs", "batch_size", "rows")):
        return None
    sampling = given.pop("sampling", None)
    if sampling is not None:
        shown = ("poisson", "shuffle", "fixed", "uniform_subset")
        sampling = named("sampling", sampling, SAMPLINGS, shown)
    rate = _rate(given)
    epochs = checked("epochs", given.pop("epochs"), 0, MAX_COUNT) if "epochs" in given else None
    if rate is None and sampling != "shuffle" and (sampling or epochs is not None):
        raise InputError(
            f"{'epochs' if sampling is None else f'sampling={sampling}'} needs a sampling_rate, or "
            "batch_size and rows. If each epoch uses each row once, say sampling=shuffle."
        )
    if epochs is not None:
        given["count"] = _steps(pop_whole(given, "count", 0), epochs, rate or 1)
    if sampling == "shuffle" and rate is not None:
        # A last, short batch may be dropped, so an epoch has at least this many steps.
        batches = math.floor(1 / rate / _NEARLY)
        passes = -(-pop_whole(given, "count", 0) // batches)
        given["count"] = passes if epochs is None else min(passes, math.ceil(epochs))
    elif rate is not None:
        given["sampling_rate"] = rate
    return sampling


def read_calendar(given: Fields) -> None:
    """Multiply `count` by the most times that a `frequency` can come round in the stated time."""
    if not given.keys() & {"frequency", "days", "until"}:
        return
    frequency = named("frequency", given.pop("frequency", "once"), FREQUENCIES, FREQUENCIES)
    spans = given.keys() & {"days", "until"}
    if frequency == "once":
        if spans:
            raise InputError(f"{min(spans)} needs a frequency that repeats, such as daily.")
        return
    if len(spans) != 1:
        raise InputError(f"a {frequency} release needs either days, or a date and until.")
    if "days" in given:
        days = pop_whole(given, "days")
        years, rest = divmod(days, 365)
        months = 12 * years + bisect_left(_SHORTEST, rest)
    else:
        first, last = _day("date", given.get("date")), _day("until", given.pop("until"))
        if last < first:
            raise InputError(f"until, {last}, comes before the date, {first}.")
        days = (last - first).days + 1
        months = 12 * (last.year - first.year) + last.month - first.month + 1
    periods = days / _DAYS[frequency] if frequency in _DAYS else months / _MONTHS[frequency]
    given["count"] = pop_whole(given, "count", 0) * math.ceil(periods * _NEARLY)


def _rate(given: Fields) -> float | None:
    rate = given.pop("sampling_rate", None)
    rate = None if rate is None else checked("sampling_rate", rate, SMALLEST, 1)
    if not (sizes := given.keys() & {"batch_size", "rows"}):
        return rate
    if len(sizes) == 1:
        raise InputError("batch_size and rows make a sampling rate together. Give both or neither.")
    rows = pop_whole(given, "rows")
    ratio = checked("batch_size", given.pop("batch_size"), SMALLEST, rows) / rows
    if rate is not None and not math.isclose(rate, ratio, rel_tol=0.05):
        raise InputError(f"sampling_rate is {rate:g}, but batch_size / rows is {ratio:g}.")
    return max(ratio, rate or 0)


def _steps(count: int, epochs: float, rate: float) -> int:
    steps = math.ceil(epochs / rate * _NEARLY)
    if count <= 1:
        return steps * count
    # The count may repeat the steps, as some tool rounded them: by up to one an epoch.
    if rate < 0.5 and abs(count - steps) <= epochs + 1:
        return max(count, steps)
    raise InputError(
        f"{epochs:g} epochs make {steps:,} steps, but count is {count:,}. Give the steps as count "
        "or the epochs, and list each training run on its own row."
    )


def _day(name: str, value: Any) -> date:
    try:
        return date.fromisoformat(str(value)[:10])
    except ValueError:
        raise InputError(f"{name} must be a day, as in 2026-12-31, not {value!r:.40}.") from None
