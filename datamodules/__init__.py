"""The problem as an estimator may see it: a log, candidate policies and a discount."""
