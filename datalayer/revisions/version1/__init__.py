"""Compares a call with the revisions and pins that have fingerprint version 1."""
