"""Reads many ranges of objects at once, from a folder or a bucket."""
