"""Stores move bytes, and nothing else."""
