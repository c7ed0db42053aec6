"""The papers' protocols that send raw examples or exact models. None of them is private.

They show what accuracy and communication are possible without privacy. Each takes `parts`, a list
of (X, y) arrays with one pair for each site, and refuses a site. Theorem numbers are those of
"Distributed Learning, Communication Complexity and Privacy".
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from privdl.baselines.boosting import sampled_boosting
from privdl.baselines.bounds import examples_per_step, lower_bound_bits, sample_size
from privdl.baselines.finite import robust_halving, version_space
from privdl.baselines.fit import Fit
from privdl.baselines.learners import Separator, Tree
from privdl.baselines.mistakes import Perceptron, VolumeHalving, mistake_bound
from privdl.baselines.neural import Training, fed_avg, fed_reboot
from privdl.baselines.parity import two_site_parity
from privdl.baselines.parts import Part
from privdl.baselines.round_robin import perceptron_trap, round_robin_perceptron
from privdl.baselines.sampling import sample_and_send

COMPARABLE: Mapping[str, Callable[[Sequence[Part], np.random.Generator], Fit]] = {
    "sample-and-send": sample_and_send,
    "sampled-boosting": sampled_boosting,
}
"""The baselines that suit any table with two classes. Each sends at most 5,000 examples."""

__all__ = [
    "COMPARABLE",
    "Fit",
    "Perceptron",
    "Separator",
    "Training",
    "Tree",
    "VolumeHalving",
    "examples_per_step",
    "fed_avg",
    "fed_reboot",
    "lower_bound_bits",
    "mistake_bound",
    "perceptron_trap",
    "robust_halving",
    "round_robin_perceptron",
    "sample_and_send",
    "sample_size",
    "sampled_boosting",
    "two_site_parity",
    "version_space",
]
