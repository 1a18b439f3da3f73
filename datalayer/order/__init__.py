"""Which record stands at which position. The arithmetic is frozen: checkpoints and splits depend on it."""
