"""However a file is cut for a cluster, its spans read as the whole does."""

import gzip
from functools import reduce

import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmoc.cli.spans import Span, merge_surveys
from fastmoc.io.svmlight import SvmlightFile
from fastmoc.io.svmlight_layout import Survey
from fastmoc.sources.blocks import stack_arrays

TEXTS = [
    "\ufeff# note\r\n1 1:2 3:4\r\n\r\n \n-1 2:5 # é\r\n1\n-1 7:1",
    "# a long opening comment\n\n4 5 3\n0,2 0:1\n \n 4:2\n1 3:3\n",
    "1 1:1\n2 2:1\n 3:1\n1,2 0:5\n",
    "1 1:1\r2 2:1\r",
]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("name", ["plain", "packed.gz"])
def test_spans_tile_the_file(tmp_path, monkeypatch, text, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if path.suffix else text.encode())
    file = SvmlightFile(path)
    (X, y), layout = file.read(), file.layout
    for size in (1, 2, 7, 20, 1000):
        monkeypatch.setattr("fastmoc.cli.spans.BYTES_PER_SPAN", size)
        spans = Span.all_of(str(path))
        surveys = [span.survey(Survey(str(path), None, None, None, None)) for span in spans]
        assert reduce(merge_surveys, surveys).layout() == layout
        parts = [span.read(layout, is_labelled=True) for span in spans]
        for found, expected in zip(
            map(stack_arrays, zip(*parts, strict=True)), (X, y), strict=True
        ):
            dense = [
                each.toarray() if sparse.issparse(each) else each for each in (found, expected)
            ]
            assert_array_equal(*dense)
