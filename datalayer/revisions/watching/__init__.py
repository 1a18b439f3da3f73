"""Notes the files, variables and datasets that a factory reads, and sees whether they have changed."""
