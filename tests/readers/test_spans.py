"""However a file is cut for a cluster, its spans read as the whole does."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmoc.readers.layout import ReadOptions
from fastmoc.readers.svmlight import SvmlightReader, read_span, scan_span

TEXTS = [
    "\ufeff# note\r\n1 1:2 3:4\r\n\r\n \n-1 2:5 # é\r\n1\n-1 7:1",
    "# a long opening comment\n\n4 5 3\n0,2 0:1\n \n 4:2\n1 3:3\n",
    "1 1:1\n2 2:1\n 3:1\n1,2 0:5\n",
    "1 1:1\r2 2:1\r",
]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("name", ["plain", "packed.gz"])
def test_spans_tile_the_file(tmp_path, text, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if path.suffix else text.encode())
    options = ReadOptions()
    whole = SvmlightReader(path, options)
    for size in (1, 2, 7, 20, 1000):
        spans, reader = whole.spans[0].split(size), SvmlightReader(path, options)
        scans = [scan_span(span, options) for span in spans]
        reader.adopt_scans([scans])
        assert reader.layout == whole.layout
        parts = [
            read_span(span, options, reader.layout, scan)
            for span, scan in zip(spans, scans, strict=True)
        ]
        for found, expected in zip(zip(*parts, strict=True), whole.read(), strict=True):
            assert_array_equal(np.concatenate([dense(part) for part in found]), dense(expected))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix
