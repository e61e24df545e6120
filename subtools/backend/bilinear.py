"""Two sets of vectors, prepared so that a score costs one product of rows."""

from typing import NamedTuple

import numpy as np

from subtools.arrays import Array

_PAIRS_AT_ONCE = 256  # their rows stay in the processor's cache


class Offsets(NamedTuple):
    """What PLDA adds to a product. The test vector's term depends on how many utterances were enrolled."""

    enroll: Array  # [enrolled]
    kind: Array  # [enrolled], a column of `test`
    test: Array  # [tests, kinds]


class Sides(NamedTuple):
    """The enrolled and the test vectors as rows whose products, plus any offsets, are raw scores."""

    enroll: Array
    test: Array
    offsets: Offsets | None = None

    def pairs(self, enroll: Array, test: Array) -> Array:
        """The scores of pairs of row numbers."""
        scores = np.empty(len(enroll))
        for first in range(0, len(enroll), _PAIRS_AT_ONCE):
            part = slice(first, first + _PAIRS_AT_ONCE)
            scores[part] = np.vecdot(self.enroll.take(enroll[part], 0), self.test.take(test[part], 0))
        if offsets := self.offsets:
            scores += offsets.enroll[enroll] + offsets.test[test, offsets.kind[enroll]]
        return scores

    def of_enrolled(self, rows: slice) -> Array:
        """The scores of [some enrolled vectors, all test vectors]."""
        scores = self.enroll[rows] @ self.test.T
        if offsets := self.offsets:
            scores += offsets.enroll[rows, None] + offsets.test.T[offsets.kind[rows]]
        return scores

    def of_tests(self, rows: slice) -> Array:
        """The scores of [some test vectors, all enrolled vectors]."""
        scores = self.test[rows] @ self.enroll.T
        if offsets := self.offsets:
            scores += offsets.enroll + offsets.test[rows][:, offsets.kind]
        return scores
