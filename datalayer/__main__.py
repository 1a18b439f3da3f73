"""`python -m datalayer`."""

import sys

from datalayer.cli import main

sys.exit(main())
