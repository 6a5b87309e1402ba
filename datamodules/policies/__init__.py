"""Policies: what they must return, and the files that they come in."""
