"""Decides which trials run."""
