"""PyTorch trials."""
