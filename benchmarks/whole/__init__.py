"""Five whole jobs, each from stored data to the tensors that a model gets."""
