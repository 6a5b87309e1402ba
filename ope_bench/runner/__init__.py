"""Runs a suite: every cell that is not done yet, then the leaderboard."""
