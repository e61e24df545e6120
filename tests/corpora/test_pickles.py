import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest

from subtools.corpora.pickles import unpickle
from subtools.errors import DataError


@pytest.mark.parametrize("protocol", range(6))
def test_containers_and_arrays_come_back(protocol):
    matrix = np.arange(6).reshape(2, 3)
    value = {
        "arrays": [matrix.astype(kind) for kind in ("<f4", ">i8", "?", "U2")] + [np.asfortranarray(matrix), matrix[:0]],
        "others": (np.float32(1.5), np.int64(3), b"\xff", b"", "\u00e9", {1}, OrderedDict(a=None)),
    }
    np.testing.assert_equal(unpickle(pickle.dumps(value, protocol), "x"), value)


def test_python_2s_strings_are_text():
    assert unpickle(b"(dp0\nS'raw'\np1\nS'a dog'\np2\ns.", "x") == {"raw": "a dog"}


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(os.getcwd),
        pickle.dumps(np.array([{}], object)),
        pickle.dumps(np.zeros(1, [("a", object)])),
        b"cnumpy\nndarray\n((I1\ntS'O'\nS'12345678'\ntR.",
        pickle.dumps(np.zeros(9))[:-20],
        b"",
    ],
)
def test_all_else_is_refused_by_name(data):
    with pytest.raises(DataError, match=r"refs\.p is damaged, or is not a pickle of plain"):
        unpickle(data, "refs.p")
