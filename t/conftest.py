"""Fixtures for an engine, which is audited when the test ends, and for a replay."""

import json

import pytest
from rig import Rig

from fluxsched_py.cli.main import main


@pytest.fixture
def rig():
    made = []

    def build(*graphs, **table):
        made.append(Rig(*graphs, **table))
        return made[-1]

    yield build
    for each in made:
        each.check()


@pytest.fixture
def simulate(capsys, tmp_path):
    def run(jobs, *words, nodes=2, status=0, **site):
        path, cluster = tmp_path / "input", [{"machine": "gpu4", "nodes": nodes}]
        path.write_text(json.dumps({"cluster": cluster, **site, "jobs": jobs}))
        assert main(["simulate", str(path), *words]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in words else out + err

    return run
