"""What `explain` says is short of the best, on nodes that are busy in chosen ways."""

import json

import pytest

from fluxsched_py.cli.main import main
from fluxsched_py.cli.text import shortfall

CASES = {
    "gpu4 -c12 -g1": [],
    "gpu4 -c4 -g1 --busy=0-31/1-3": ["GPU 0 is on the other socket"],
    "apu4 -c4 -g1 --busy=0-23/1-3": ["GPU 0 is on another socket"],
    "gpu4 -c4 -g1 --busy=24-31/1-3": ["GPU 0 is on another NUMA node"],
    "gpu4 -n2 -c4 -g1 --busy=0-31/2-3": ["GPUs 0-1 are on the other socket"],
    "gpu4 -c4 -g1 --busy=24-28/1-3": [
        "GPU 0 has 1 of 4 cores on another NUMA node; 2 NUMA nodes where 1 would do"
    ],
    "gpu8 -c4 -g2 --busy=/0-2,4-6": [
        "GPUs 3,7 each have 2 of 4 cores on the other socket; its GPUs have no links between "
        "them where 100 GB/s is possible; 2 NUMA nodes where 1 would do"
    ],
    "cpu8 -c32 --busy=16-63,80-127": ["its NUMA nodes are further apart than they need be"],
    "gpu4 -c2 --topo-near=mlx5_0 --busy=8-15": [
        "its cores are further from its devices than they need be"
    ],
}


@pytest.fixture(autouse=True)
def no_flux(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize(("job", "short"), CASES.items(), ids=CASES)
def test_on_a_node(capsys, job, short):
    main(["explain", "--json", "--xml", *job.split()])
    assert json.loads(capsys.readouterr().out)["short"] == short
    main(["explain", "--xml", *job.split()])
    out = capsys.readouterr().out
    assert out.splitlines()[0] == f"placement  {short[0] if short else 'best possible'}"
    assert not any(term in out for term in ("reach", "span", "closeness"))


def test_in_the_network():
    network = {"levels": ["spine", "leaf"], "used": [1, 3], "ideal": [1, 2]}
    assert shortfall.between_nodes(8, None, network) == ["3 leaves where 2 would do"]
    assert shortfall.between_nodes(8, None, {**network, "used": [1, 2]}) == []


def test_a_record_of_the_last_release_names_no_gpu():
    group = {"cost": {"reach": 32, "span": 1, "closeness": 10}}
    better = {**group["cost"], "reach": 10}
    assert shortfall.on_node(group, better) == [
        "its cores are further from its GPUs than they need be"
    ]


@pytest.mark.parametrize("option", ["--cores=4", "--requires=a or b", "-Sdeadline=1"])
def test_without_flux_an_option_that_needs_it_is_refused(capsys, option):
    assert main(["explain", "--xml", "gpu4", option]) == 1
    assert "flux is not on PATH" in capsys.readouterr().err
