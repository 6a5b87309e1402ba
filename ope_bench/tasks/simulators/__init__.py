"""Simulators that run many episodes side by side."""
