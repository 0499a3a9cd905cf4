"""`python -m fluxsched_py.cli`."""

import sys

from fluxsched_py.cli.main import main

sys.exit(main())
