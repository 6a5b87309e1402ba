"""A state that is learned from images, so that the methods for vectors can work on it."""
