"""The local cache: one folder a machine, with one budget for all datasets and processes."""
