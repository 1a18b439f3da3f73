"""Turns positions into batches, and keeps their state."""
