"""Richardson extrapolation from three grids, each with half the dates of the one before, and the error it leaves.

If the error on a step h is c h^p, the values v1, v2 and v4 on steps h, 2h and 4h give the extrapolated value
v1 + (v1 - v2) / (2^p - 1). What that leaves is judged from the same extrapolation of v2 and v4.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from parabolax.estimation import calibration


class Terms(NamedTuple):
    """Three linear combinations of the grids' values: their weights, their means or their standard errors."""

    value: Any  # extrapolated
    correction: Any  # what extrapolation adds to the finest grid's value
    discrepancy: Any  # between that extrapolation and the one from the two coarser grids


def weights(order: float) -> Terms:
    """On the three grids, the finest first."""
    k = 1 / (2**order - 1)
    return Terms(*np.array([[1 + k, -k, 0], [k, -k, 0], [1 + k, -1 - 2 * k, k]]))


def time_step_error(order: float, means: Terms, noises: Terms, phase: float = 0) -> float:
    """The error left after extrapolating. `noises` are the standard errors of the means.

    Noise can also hide a discrepancy, and sampling would then stop just when it does. `phase` is the angle through
    which the data may turn in a step.
    """
    correction, discrepancy = math.hypot(means.correction, noises.correction), abs(denoised_discrepancy(means, noises))
    hidden = noises.discrepancy / calibration.SECOND_ORDER_GAIN
    return max(remainder(order, correction, discrepancy), hidden, oscillation_error(order, correction, phase))


def irreducible_error(
    order: float, means: Terms, noises: Terms, phase: float = 0, evidence: float = calibration.QUANTILE
) -> float:
    """The part of it that more paths would not remove: what stands out by `evidence` standard errors."""
    significant = Terms(*(np.abs(means) - evidence * np.array(noises)).clip(0))
    correction, discrepancy = significant.correction, significant.discrepancy
    return max(remainder(order, correction, discrepancy), oscillation_error(order, correction, phase))


def oscillation_error(order: float, correction: float, phase: float) -> float:
    """What data that turn through the angle `phase` in a step leave, whatever the discrepancy says.

    The next term is about `phase` times the correction. On the coarser grid of the extrapolation each later term is
    2 * phase times the one before. Where that series does not converge, the whole difference of the grids is error.
    """
    series = phase / (1 - 2 * phase) if phase < 0.5 else math.inf
    return min(series, 2**order - 1) * abs(correction)


def denoised_discrepancy(means: Terms, noises: Terms) -> float:
    """Noise alone makes the grids differ a little."""
    return means.discrepancy * abs(means.discrepancy) / (math.hypot(means.discrepancy, noises.discrepancy) or 1)


def _next_term(order: float, correction: float, discrepancy: float) -> float:
    """Below second order, a bound on what extrapolation leaves.

    The next term is half an order higher, and so is the discrepancy over 2^(order + 1/2) - 1. A discrepancy that
    nears the correction shows slower convergence.
    """
    speed = 1 - min(abs(discrepancy / (correction or 1)), calibration.MAX_SLOWDOWN)
    return calibration.NEXT_TERM_MARGIN * abs(discrepancy) / (2 ** (order + 0.5) - 1) / speed


def observed_order_error(correction: float, discrepancy: float) -> float:
    """What extrapolation at second order leaves, judged from the order that the grids show.

    If the scheme in fact converges at first order, the error is the discrepancy, and twice the correction.
    The faster it converges, the smaller the discrepancy against the correction, and the error against both.
    """
    return min(discrepancy**2 / (2 * correction or 1), discrepancy, 2 * correction)


def remainder(order: float, correction: float, discrepancy: float) -> float:
    """What extrapolation leaves, from the sizes of the correction and the discrepancy. Either can vanish by chance."""
    if order == 2:
        by_order = observed_order_error(correction, discrepancy)
        return max(
            by_order, discrepancy / calibration.SECOND_ORDER_GAIN, correction / calibration.MAX_GAIN_AT_SECOND_ORDER
        )
    return max(_next_term(order, correction, discrepancy), correction / calibration.MAX_GAIN_AT_LOWER_ORDER)
