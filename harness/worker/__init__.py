"""One rank's run."""
