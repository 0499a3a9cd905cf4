"""Closeness gives the figures of Kubernetes' prefer-closest-numa-nodes."""

import pytest
from rig import machine

M2 = [[10, 11], [11, 10]]
M4 = [[10, 11, 12, 12], [11, 10, 12, 12], [12, 12, 10, 11], [12, 12, 11, 10]]
M8 = [row + [30] * 4 for row in M4] + [[30] * 4 + row for row in M4]
M8[7][6] = 13
FLAT = [[10] * 4] * 4


def place(rig, matrix, free, cores):
    """`free` has the free cores by NUMA node; each has two."""
    r = rig(machine([2] * len(matrix), distances=matrix))
    busy = [2 * n + c for n in range(len(matrix)) for c in range(free.get(n, 0), 2)]
    r.hold(cores=",".join(map(str, busy)))
    job = r.submit(c=cores)
    return r.slots(job, "numa")[0], r.cost(job)["closeness"]


@pytest.mark.parametrize(
    ("matrix", "nodes", "mean"),
    [(M2, [0], 10), (M2, [0, 1], 10.5), (M4, [0, 2], 11), (M4, [0, 2, 3], 11.111)],
)
def test_the_mean_includes_the_diagonal(rig, matrix, nodes, mean):
    assert place(rig, matrix, dict.fromkeys(nodes, 1), len(nodes))[1] == mean


CHOICES = {
    "one node beats two": (M4, {0: 2, 2: 1}, "0"),
    "{0,1} before {0,2}": (FLAT, {0: 1, 1: 1, 2: 1}, "0-1"),
    "{0,2} before {0,3}": (FLAT, {0: 1, 2: 1, 3: 1}, "0,2"),
    "{0,1} is closer than {0,3}": (M4, {0: 1, 1: 1, 3: 1}, "0-1"),
    "{2,3} is closer than {0,3}": (M4, {0: 1, 2: 1, 3: 1}, "2-3"),
    "{0,2} is closer than {0,4}": (M8, {0: 1, 2: 1, 4: 1}, "0,2"),
    "{4} beats {0,2}": (M8, {0: 1, 2: 1, 4: 2}, "4"),
    "both directions count": (M8, {4: 1, 6: 1, 7: 1, 5: 1}, "4-5"),
    "{1,2} before {0,3}": (
        [[10, 20, 20, 11], [20, 10, 11, 20], [20, 11, 10, 20], [11, 20, 20, 10]],
        dict.fromkeys(range(4), 1),
        "1-2",
    ),
}


@pytest.mark.parametrize(("matrix", "free", "expected"), CHOICES.values(), ids=CHOICES)
def test_the_choice_for_two_cores(rig, matrix, free, expected):
    assert place(rig, matrix, free, 2)[0] == expected
