"""The sides of the cases. A module is imported only by the processes that run its loaders."""
