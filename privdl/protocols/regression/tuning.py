"""The constants of the regression learners. None affects the guarantee."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

Size = Annotated[float, Field(ge=1e-6, le=1e6)]
Part = Annotated[float, Field(ge=1e-4, le=0.5)]
ByNorm = tuple[Size, Size]  # For Laplace noise, then for Gaussian.
ByFamily = tuple[Size, Size]  # For the other families, then for logistic.


@dataclass(frozen=True)
class PredictionTuning:
    """Of the descent. The centre sends these to a site that fits its own model."""

    # The survey.
    first_look: tuple[Part, Part] = (0.025, 0.007)  # The first share for the target's mean.
    constant_excess: ByFamily = (0.025, 0.013)  # It gets more until noise adds this to its loss,
    constant_most: tuple[Part, Part] = (0.28, 0.35)  # and everything if it needs more than this.
    target_reach: Size = 3.0  # A number's mean is then measured within so many standard deviations,
    target_noise: Size = 0.11  # with this noise, in the same unit.
    survey: tuple[Part, Part] = (0.25, 0.11)  # The features' share, by norm.
    deviation_reach: Size = 0.2  # Of a column's range,
    deviation_noise: Size = 0.005  # or as far as keeps the noise on a mean deviation to this.
    scale_floor: Size = 2.2  # The least scale of a feature, in standard deviations of its noise.
    off_centre: Size = 5.0  # The most that errors in the means may add to the squared length of z.
    seen: Size = 2.0  # A category gets a term if its count is so many standard deviations,
    few_cells: int = 12  # or if its column has so few, and the noise is not slight.
    count: Part = 0.05  # The share that gives a site its own row count.

    # The steps. `signal` is the rows, over 20 times the noise's length on one whole gradient.
    rare: Size = 0.01  # Added to an indicator's variance before it is scaled.
    steps: ByNorm = (4.6, 11.0)  # Times signal^0.45, and less for a rare class or few terms.
    ramp: ByNorm = (0.35, 0.05)  # A step's share grows as its number, to this power.
    most_steps: Annotated[int, Field(ge=2, le=50)] = 20  # Four times as many under slight noise.
    wide: int = 128  # With more features than this, a third of those steps are taken.
    long: float = 2e5  # There, or with more rows than this, two small moves end them,
    settled: Size = 0.02  # and this is small, in family units.
    row_bound: ByFamily = (0.4, 0.3)  # Times signal^0.22, in typical rows.
    reach: Size = 1.35  # Times signal^0.25, in the outcome's spread.
    ridge: Size = 0.03  # Added to the guess that columns are independent.
    longest_move: ByFamily = (0.8, 3.0)  # In family units.
    distrust: Size = 0.8  # The relative error of the curvature, which discounts old gradients.
    prior: ByFamily = (0.1, 0.21)  # A standardised coefficient's size, before any answer.
    prior_terms: tuple[Size, Size] = (16, 150)  # Fewer or more terms share what these would have.

    # The last query, for the intercept.
    level: Part = 0.18  # Its share.
    level_reach: Size = 2.5  # Times the steps'.
    clipping_bias: Size = 1.0  # What it is to undo: this over reach^2.5, in family units.

    # Combining local fits under noise.
    peers_on_the_way: Part = 0.25  # Until its last move, a fit counts on the sites to this power.
    averaged: Size = 0.8  # The part of that move's noise variance that does not count as length.
    correction: Size = 0.3  # The size of CSL's step before its answers, in family units.
    noise_allowance: Size = 3.0  # Times the noise variance that a local fit reports.
    farthest: Size = 1.5  # A noisy fit's distance from the average, in median distances.
    mixed: Size = 0.6  # The part that it keeps of the spread that noise does not explain,
    most_spread: ByFamily = (0.1, 4.0)  # up to this variance of eta, in family units.


@dataclass(frozen=True)
class Tuning(PredictionTuning):
    """Also of Fisher scoring."""

    # It predicts for a linear model with few terms, where it can see the information.
    scoring_terms: int = 40
    scoring_signal: float = 40.0

    # Fisher scoring: shares of the plan.
    marginals: ByNorm = (0.06, 0.025)
    # Histograms of the residuals, where the outcome has no bound: a pilot's, and the last.
    pilot_sizes: ByNorm = (0.02, 0.01)
    sizes: ByNorm = (0.08, 0.09)
    pilot: tuple[tuple[float, ...], ...] = ((0.05, 0.06, 0.07, 0.09), (0.015, 0.02, 0.025, 0.025))
    sandwich: float = 0.04
    least_main: float = 0.5  # No pilot round starts with less than this left.
    most_pilots: int = 20
    rounds: tuple[int, int] = (2, 6)  # The most main rounds.
    quiet_pilot: float = 0.05  # A pilot round needs no less noise than this on the predictor.
    quiet_rounds: float = 0.004  # Each so much noise on the predictor adds a main round to two.
    near: float = 0.3  # A step that ends the pilot, in the units of u.

    # Fisher scoring: bounds and steps.
    whitening: float = 1.5  # Both are explained at `Regressors.basis`.
    unwhitened: float = 0.62
    outlying: tuple[float, float] = (4.5, 10.0)  # How far out a number may lie, in standard
    # deviations: if its tails are no longer than the normal's, and at most.
    row_length: ByNorm = (1.0, 0.85)  # The |u| that the bound spares.
    residual_room: float = 1.8  # The least |r| that it spares, in standard deviations.
    tail_rows: float = 6.0  # A tail is fitted to the rows furthest out: so many sds of noise.
    tail_shape: tuple[float, float] = (0.2, 0.5)  # The mean and sd of the prior on its shape.
    tail_lumps: float = 0.25  # The part of two cells' rows that may lie in the other one.
    information_room: ByNorm = (2.3, 1.8)  # The bound on w·|u|², over a large row's.
    slight_noise: float = 0.37  # Bounds grow until the noise is this part of the sampling error,
    most_growth: ByFamily = (20.0, 3.5)  # or by this factor.
    eager_growth: float = 1.7  # With a log link and no fitted tail, as in Cox, by this much first.
    information_noise: float = 0.055  # As `slight_noise`, over a low eigenvalue of the information.
    least_room: float = 0.65  # Its bound may also fall, to this part.
    least_gain: float = 0.25  # The weight of a pilot round's information, against the earlier ones.
    pilot_trust: float = 0.65  # The noise on that average, over the noise on one round.
    damping: float = 2.0  # An eigenvalue of so many standard deviations gets half of its step.

    # Intervals.
    sandwich_noise: float = 0.6  # Above this relative noise, the sandwich is not asked for.
    model_error: float = 0.3  # The relative error of the variance that the family implies.
    # Allowances for the bias of clipping, over the noise on the score.
    tail_bias: tuple[float, float] = (1.0, 0.78)  # With a log link, and with others.
    joint_bias: tuple[float, float] = (1.0, 0.6)  # Along all the long tails together.
    unseen_bias: float = 1.5  # The most, as a multiple of those, for a tail that noise may hide.
    rare_fade: ByNorm = (1.5, 0.6)  # Times the rate at which a rare level's information fades.
    # How far the rows in the residuals' tail lie from the mean row, in sds.
    tail_lean: tuple[float, float] = (1.7, 0.5)  # Along the predictor, and along any other line.
    step_error: ByNorm = (0.42, 0.1)  # The part of the last step that may be wrong.
    floor: float = 1.5  # The least eigenvalue, in standard deviations of its noise.
    fieller: float = 1.2  # Times the relative noise on a term's information,
    doubtful: ByNorm = (0.45, 0.32)  # above which it may fade on either side, and
    hidden: float = 0.75  # at which its interval has no bounds.

    # Cox's baseline.
    event_times: ByNorm = (0.04, 0.02)  # The share of their histogram.
    baseline: ByNorm = (0.12, 0.065)  # The share of its scores, over that of each round,
    drift: float = 0.3  # and that of their joint information with the coefficients, over this.
    baseline_bound: float = 1.5  # Times the |r| that the bound spares.
    drift_bound: float = 0.8  # The same.
    depletion: float = 0.45  # The expected drift, over that fraction and the covariance with eta.
    stress: float = 0.6  # The weight of each polynomial's score, over that of the one before.
    degrees: float = 0.55  # For each doubling of the events over their noise.
    baseline_error: ByNorm = (1.35, 0.8)  # Left in its shape, times (events over noise)^0.75.
    most_degree: int = 4
    cox_least: float = 1.0  # The |r| that the bound spares is this,
    cox_growth: float = 1.1  # plus this times the fraction of rows with an event.
    cox_dispersion: float = 0.9  # Clipping leaves the score less variance than its information.
    cox_weight: float = 0.38  # The w that it spares, over that |r|.


TUNING = Tuning()
