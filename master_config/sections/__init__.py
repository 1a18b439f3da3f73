"""The models of an experiment file's sections."""
