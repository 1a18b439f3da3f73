"""Saving a trial, and taking it up again. Nothing here imports TensorFlow."""
