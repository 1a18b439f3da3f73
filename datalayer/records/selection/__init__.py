"""Records that have been picked by index, ready to be copied out."""
