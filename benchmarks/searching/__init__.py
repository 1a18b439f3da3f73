"""What an adaptive search saves, and what a pause costs."""
