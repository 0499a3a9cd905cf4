"""Every engine that a test builds is audited when the test ends."""

import pytest
from rig import Rig


@pytest.fixture
def rig():
    made = []

    def build(*graphs, **table):
        made.append(Rig(*graphs, **table))
        return made[-1]

    yield build
    for each in made:
        each.check()
