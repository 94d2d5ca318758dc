"""`python -m wootz` is the `wootz` command."""

import sys

from wootz._cli import main

sys.exit(main())
