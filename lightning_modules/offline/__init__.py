"""Offline control: methods that learn a policy from a log."""
