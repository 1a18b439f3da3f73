"""Runs many trials into one output folder."""
