"""The rule learners' constants. `benchmarks/ablate.py` measures what each is worth."""

from dataclasses import dataclass

from privdl.protocols.rules.checking import Pruning
from privdl.protocols.rules.cutting import Cutting


@dataclass(frozen=True)
class ListTuning(Cutting, Pruning):
    """The signal is the rows over the noise on one count: see `survey.signal`."""

    class_share: float = 0.01
    exit_share: float = 0.05  # For the last query, which counts the labels at each rule.
    first_share: float = 0.42  # Of the rest, at least, for the first count, of all columns.
    rounds: float = 0.3  # Recounts, for each root of the signal.
    width: float = 1200  # The signal at which the recounts add up to one of every column.
    front_loading: float = 2.0  # A recount's share, over the mean share of those after it.
    least_width: int = 3  # The fewest columns in a recount.
    purity: tuple[float, float] = (2.0, 0.0)  # From the first rule to the last: see `best`.
    drift: float = 0.35  # How unevenly a rule on one column may thin the cells of another.
    caution: float = 1.0  # In standard errors, taken off a rule's gain.
    visible: float = 0.7  # In sds, times log(cells / 3): a category with fewer rows may be empty.
    least: float = 3.0  # In sds: the fewest rows that a rule may cover.
    missing: float = 3.0  # In sds: most columns lack no value, so fewer rows than this are noise.


@dataclass(frozen=True)
class ConjunctionTuning(Cutting):
    passes: tuple[float, ...] = (100, 400, 1600)  # Each signal adds a pass of screening.
    leads: int = 20  # The conditions that a screening hands on.
    narrowing: float = 5  # Each stage of a screening keeps one column in this many,
    decay: float = 0.4  # and gets this much of the previous stage's share.
    review_weight: float = 6  # Reviews get the share that screening this many columns would.
    reviewing: float = 0.15  # The least share for reviews.
    reviews: int = 3  # In each pass.
    accept: float = 2.0  # In sds of evidence.
    accept_last: float = 3.0  # Higher, as no later review can undo it.
    reject: float = 1.0  # In sds of evidence against a condition.

    # Voting, which replaces the reviews on bits at a low signal-to-noise ratio.
    vote_below: float = 400  # Rows for each sd of one count, below which reviews see too little.
    vote_up_to: float = 1200  # Up to this a vote still beats them,
    most_bits: int = 40  # unless it is divided among more bits than this,
    least_rate: float = 0.35  # or the class is so rare that the other outvotes it.
    look_share: float = 0.53  # For each bit's mean over the class, as ±1.
    suspect: float = 0.1  # The least such mean that gets a vote.
    fixed: float = 0.75  # A mean above this speaks for a literal, and one below it against,
    look_weight: float = 0.3  # with this weight beside the vote.
    accept_vote: float = 0.85  # In sds.


@dataclass(frozen=True)
class ClosureTuning:
    false_alarm: float = 0.01  # At most: the chance that noise makes an empty cell look occupied.
    first_share: float = 0.5  # At least, for the first count, which must tell many cells apart.


@dataclass(frozen=True)
class ConsistentTuning(Pruning):
    noisy_rounds: int = 10
    exit_share: float = 0.03  # For the last query, which counts the labels at each rule.
    # The chances, in one round, that noise hides a consistent rule at some site,
    false_alarm: float = 0.05
    false_missing: float = 1e-4  # and that it makes a column seem to have missing values.


@dataclass(frozen=True)
class IntervalsTuning:
    border_share: float = 0.5  # At most, for finding the segments. The rest counts their labels.
    heavy: float = 4.0  # In sds of a count: a cell with fewer rows is not split.
    penalty: float = 8.0  # In sds of a count: the mistakes that one more interval must save.
