"""`python -m tfdomains VERB`, which the scripts in bin/ run."""

import sys

from tfdomains.cli import main

sys.exit(main.main(sys.argv[1:]))
