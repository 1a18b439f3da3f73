"""Streams for PyTorch, and for the trainers that are built on it."""
