"""Checks of an estimator against exact values, to call from pytest:

@pytest.mark.parametrize("name", CHECKS)
def test_exact_values(name):
    check(Mine, name)
"""

from ope_bench.testing.judging import CHECKS, check

__all__ = ["CHECKS", "check"]
