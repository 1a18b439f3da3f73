"""Reads whatever a factory returns."""
