"""This module tests whether paired differences are more than chance."""

import math
from collections.abc import Sequence

import numpy as np

from complexmcp.experiments.intervals import Floats

_MAX_ENUMERATED = 16
_BATCHES, _DRAWS = 100, 200


def compute_p_value(differences: Floats) -> float:
    """Return the two-sided p-value of a paired permutation test of the mean.

    It is the chance of so large a sum if each difference were as likely to have the other sign.
    For differences of one size, that is the sign test, and so McNemar's exact test.
    """
    changed = differences[differences != 0]
    count, sizes = len(changed), np.abs(changed)
    if len(set(sizes)) <= 1:
        fewer = min(int((changed < 0).sum()), int((changed > 0).sum()))
        return min(1.0, 2 * sum(math.comb(count, k) for k in range(fewer + 1)) / (1 << count))
    seen = abs(changed.sum()) - 1e-9 * sizes.sum()  # Rounding must not break a tie.
    if count <= _MAX_ENUMERATED:
        signs = (np.arange(1 << count)[:, None] >> np.arange(count) & 1) * 2 - 1
        return float((np.abs(signs @ sizes) >= seen).mean())
    rng = np.random.default_rng(0)
    sums = np.array([rng.choice([-1, 1], (_DRAWS, count)) @ sizes for _ in range(_BATCHES)])
    return float(((np.abs(sums) >= seen).sum() + 1) / (sums.size + 1))


def adjust_by_holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values that allow for their number, by Holm's method."""
    adjusted, highest = list(p_values), 0.0
    for rank, place in enumerate(np.argsort(p_values)):
        highest = max(highest, (len(p_values) - rank) * p_values[place])
        adjusted[place] = min(1.0, highest)
    return adjusted
