"""Where the right answer stands among all answers."""

import numpy as np

from subtools.arrays import Array


def ranks_of(scores: Array, truth: Array) -> Array:
    """From 1, the rank of column `truth` in each row. Ties keep the columns' order, so equal scores give chance."""
    own = np.take_along_axis(scores, truth[:, None], 1)
    return 1 + ((scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < truth[:, None]))).sum(1)


def recalls(ranks: Array, prefix: str = "", *, rivals: int = 10) -> dict[str, float]:
    """The percentage of ranks within the first 1, 5 and 10.

    `rivals` is the most wrong answers that a query has. Fewer than k cannot push the right one out of the first k, so
    that figure is left out.
    """
    return {f"{prefix}R@{k}": 100 * float((ranks <= k).mean()) for k in (1, 5, 10) if k <= rivals}
