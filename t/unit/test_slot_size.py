"""The cores that are written into a jobspec are those that the job gets, on the same nodes."""

import pytest
from rig import jobspec, machine, whole

from fluxsched_py.engine import JobspecReader, report

NODE, LARGE = machine([4, 4], gpus=[0, 1]), machine([8, 8], gpus=[0, 1])
FAIR, WHOLE = {"min_cores_per_gpu": "fair"}, {"exclusive": True}


@pytest.mark.parametrize(
    ("nodes", "table", "job", "cores"),
    [
        ([NODE], {}, {"g": 1, "c": 2}, 2),
        ([NODE], FAIR, {"n": 2, "g": 1}, 4),
        ([NODE], FAIR, {"gpu_share": "1/2"}, 2),
        ([NODE], FAIR, {"nodes": 1, "g": 2}, 8),
        ([NODE], FAIR, {}, 1),
        ([NODE, LARGE], FAIR, {"g": 1}, 4),
        ([NODE], {}, whole(), 8),
        ([NODE, NODE], {}, whole(2, n=3), 2),
        ([NODE], WHOLE, {}, 8),
        ([NODE, NODE], WHOLE, {"n": 10}, 1),
        ([NODE, NODE], WHOLE, {"n": 4, "g": 1}, 4),
        ([NODE], WHOLE, {"locality": "numa"}, 1),
        ([NODE], FAIR, {"g": 3}, 1),
    ],
)
def test_cores_of_a_slot(rig, nodes, table, job, cores):
    plain, counted = rig(*nodes, **table), rig(*nodes, **table)
    assert plain.ask(report.cores_of_a_slot, JobspecReader().read(jobspec(**job))[0]) == cores
    plain.submit(**job)
    counted.submit(**{**job, "c": cores})
    assert [it["execution"]["R_lite"] for it in counted.R.values()] == [
        it["execution"]["R_lite"] for it in plain.R.values()
    ]


def test_of_whole_nodes_that_differ_the_smallest_counts(rig):
    ask, _ = JobspecReader().read(jobspec())
    assert rig(LARGE, NODE, **WHOLE).ask(report.cores_of_a_slot, ask) == 8
