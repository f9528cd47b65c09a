"""`python -m linfuse`."""

import sys

from linfuse._cli import main

sys.exit(main())
