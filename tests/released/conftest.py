import numpy as np
import pytest

from tests.released.data import FIXTURES

# A share of each array's largest value. Factors are found in float32, so another processor or BLAS
# moves results by more than float64 rounding.
TOLERANCE = 1e-4


@pytest.fixture
def assert_as_pinned():
    def check(file, case, values):
        with np.load(FIXTURES / file) as pinned:
            keys = [key for key in pinned if key.startswith(f"{case}.")]
            assert keys
            for key in keys:
                expected = pinned[key]
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                actual = np.asarray(values[key.partition(".")[2]], np.float64)
                assert actual.shape == expected.shape, key
                np.testing.assert_allclose(actual, expected, 0, TOLERANCE * scale, err_msg=key)

    return check
