"""What the harness costs a training step."""
