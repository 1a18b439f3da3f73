"""Saves a trial and restores it."""
