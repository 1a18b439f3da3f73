"""What reading costs beyond a warm page cache, and how much of a batch of text is padding."""
