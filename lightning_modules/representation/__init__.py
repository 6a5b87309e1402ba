"""Estimators that learn features, freeze them, and solve for Q by LSPE."""
