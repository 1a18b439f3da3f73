"""Helpers for any process."""
