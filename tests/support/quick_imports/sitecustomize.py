"""Python imports this at its start. A framework's import makes many objects, and little garbage."""

import gc

gc.set_threshold(100_000)
