"""Scores, runs and publishes the offline RL methods."""
