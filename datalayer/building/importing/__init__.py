"""Builds a dataset from files, with a part for each."""
