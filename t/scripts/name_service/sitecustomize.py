"""Let a test make the host's name service hang or fail, for the scheduler module alone.

The answers are the real ones. While the folder NAME_SERVICE has a file `hangs.UID`, the answer
about that user does not come; while it has a file `fails`, no user is found.
"""

import os
import pwd
import sys
import time
from pathlib import Path

_real = pwd.getpwuid


def _getpwuid(uid):
    folder = Path(os.environ["NAME_SERVICE"])
    while (folder / f"hangs.{uid}").exists():
        time.sleep(0.02)
    if (folder / "fails").exists():
        raise KeyError(uid)
    return _real(uid)


if "module-python-exec" in " ".join(sys.argv):
    pwd.getpwuid = _getpwuid
