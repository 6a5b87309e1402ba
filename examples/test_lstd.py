"""The exact-value checks on an estimator of one's own."""

import pytest
from lstd import LSTD

from ope_bench.testing import CHECKS, check


@pytest.mark.parametrize("name", CHECKS)
def test_exact_values(name):
    check(LSTD, name)
