"""Decides which stored revision answers a call."""
