"""The trial API, with no framework in it."""
