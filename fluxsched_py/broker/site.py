"""The site's policy, from the instance's whole config."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from fluxsched_py import config
from fluxsched_py.config import Config, fluxion


def read(table: dict[str, Any], arguments: Sequence[str]) -> Config:
    """Parse the config and the module's options. Raises `InputError` if either is bad."""
    # The module has the broker's environment, where a switch left the options that Fluxion had.
    kept = json.loads(os.environ.get(fluxion.KEPT_OPTIONS) or "{}")
    return config.read(fluxion.with_options(table, kept), arguments)
