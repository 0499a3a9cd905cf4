"""Make each short Python command of the broker tests start and exit sooner.

The tests run thousands of them, Flux's and ours, and most of their time goes into imports. Python
collects garbage many times while it imports and again at exit, and finds almost none. The
scheduler module is left as it is in production, and so is everything under `make check-long`.
"""

import atexit
import gc
import sys

if "module-python-exec" not in " ".join(sys.argv):
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
