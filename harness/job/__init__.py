"""Plain data about a trial: what to run, its schedule and its results."""
