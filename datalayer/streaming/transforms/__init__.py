"""What a stream does to each record after reading it: `map`, `random_map` and `decode_images`."""
