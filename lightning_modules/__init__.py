"""From a problem to estimates."""
