"""Turns the loaders that a trial returns into each rank's training and validation batches."""
