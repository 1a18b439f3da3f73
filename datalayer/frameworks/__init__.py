"""Hands streams to PyTorch and TensorFlow."""
