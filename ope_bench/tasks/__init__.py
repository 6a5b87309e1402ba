"""Benchmark tasks: simulators, target policies, logs and true values."""
