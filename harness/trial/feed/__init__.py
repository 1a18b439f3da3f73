"""Where a trial stands in its data."""
