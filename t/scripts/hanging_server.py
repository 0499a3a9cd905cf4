"""As a sitecustomize.py: the .conf files beside it do not answer while a file `hangs` is there."""

import os
import time

HERE = os.path.dirname(os.path.abspath(__file__))


def hanging(call):
    def wrapped(path, *args, **kwargs):
        is_served = str(path).startswith(HERE) and str(path).endswith(".conf")
        while is_served and os.access(os.path.join(HERE, "hangs"), os.F_OK):
            time.sleep(0.05)
        return call(path, *args, **kwargs)

    return wrapped


os.stat, os.lstat = hanging(os.stat), hanging(os.lstat)
