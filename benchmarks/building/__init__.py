"""What it costs to import, to grow a dataset, and to know that a stored one is still right."""
