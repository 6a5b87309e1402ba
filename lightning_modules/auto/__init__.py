"""One answer from a log alone, with its uncertainty and a word on whether to trust it."""
