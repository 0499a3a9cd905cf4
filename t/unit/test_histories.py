"""Slurm's and the archive's histories, as sites really save them."""

import csv
import io
import json
import time

import pytest

from fluxsched_py.sim import formats
from fluxsched_py.values import WHOLE_GPU
from rlite.errors import InputError

DAY = "2026-03-02T"
HEADER = "JobID|JobName|User|Partition|Submit|Start|End|Elapsed|Timelimit|State|AllocTRES"
ROWS = [
    f"10|train|ana|gpu|{DAY}08:00:00|{DAY}08:10:00|2026-03-03T09:10:00|1-01:00:00|2-00:00:00|"
    "COMPLETED|billing=32,cpu=32,gres/gpu:a100=8,gres/gpu=8,gres/gpumem=80G,mem=62.50G,node=2",
    f"10.batch|batch|||{DAY}08:10:00|{DAY}08:10:00|2026-03-03T09:10:00|1-01:00:00||"
    "COMPLETED|cpu=16,gres/gpu=4,node=1",
    f"11_0|sweep|bo|gpu|{DAY}08:01:00|{DAY}08:01:00|{DAY}08:31:20|00:30:20|00:30:00|"
    "TIMEOUT|cpu=4,gres/gpu:a100=1,node=1",
    f"11_[1-9%2]|sweep|bo|gpu|{DAY}08:01:00|Unknown|Unknown|00:00:00|00:30:00|PENDING|",
    f"12|oops|bo|cpu|{DAY}08:02:00|None|{DAY}08:03:00|00:00:00|UNLIMITED|CANCELLED by 7|",
    f"13|oops|bo|cpu|{DAY}08:02:00|{DAY}08:03:00|{DAY}08:03:00|00:00:00|UNLIMITED|CANCELLED|"
    "cpu=1,node=1",
    f"14+0|mesh|cy|cpu|{DAY}08:04:00|{DAY}08:05:00|Unknown|02:00:00|Partition_Limit|RUNNING|"
    "cpu=5,node=2",
]
TABLE = [line.split("|") for line in (HEADER, *ROWS)]
# name, user, queue, runtime, limit, wait, cores, GPUs
JOBS = [
    ("10", "ana", "gpu", 90000, 172800, 600, 32, 8),
    ("11_0", "bo", "gpu", 1820, 1800, 0, 4, 1),
    ("14+0", "cy", "cpu", 7200, 0, 60, 5, 0),
]


def joined(delimiter, rows=TABLE, end=""):
    return "".join(delimiter.join(row) + end + "\n" for row in rows)


def in_columns(widest=200):
    widths = [min(widest, max(map(len, column))) for column in zip(*TABLE)]
    rows = [TABLE[0], ["-" * width for width in widths], *TABLE[1:]]
    return joined(
        " ",
        [
            [c.rjust(w) if len(c) <= w else c[: w - 1] + "+" for c, w in zip(r, widths)]
            for r in rows
        ],
    )


def from_a_spreadsheet(**style):
    text = io.StringIO()
    csv.writer(text, **style).writerows(TABLE)
    return text.getvalue().replace(DAY, "2026-03-02 ")


@pytest.fixture
def read(tmp_path):
    def run(text, *more):
        (tmp_path / "history").write_text(text)
        return formats.read(str(tmp_path / "history"), *more)

    return run


def jobs_of(workload):
    return [
        (job.name, job.user, job.ask.queue, job.runtime, job.limit, *job.recorded[:3])
        for job in workload.jobs
    ]


SAVED = {
    "parsable2": joined("|"),
    "parsable": joined("|", end="|"),
    "semicolons": joined(";"),
    "tabs": joined("\t"),
    "commas": joined(","),
    "a longer delimiter": joined("@@"),
    "columns": in_columns(),
    "csv": from_a_spreadsheet(),
    "all quoted": from_a_spreadsheet(quoting=csv.QUOTE_ALL, delimiter=";"),
    "a title": "Jobs of March\n\n$ sacct -aP -o JobID,User,Submit,Start\n" + joined("|"),
    "the delimiter in a name": joined("|").replace("train", "a|b|c"),
    "a quote in a name": joined("|").replace("train", '"big'),
}


@pytest.mark.parametrize("way", SAVED)
def test_sacct_output_as_it_is_saved(read, way):
    workload = read(SAVED[way])
    assert (jobs_of(workload), workload.skipped, workload.warnings) == (JOBS, 3, [])
    assert [(n, "still running" in text) for text, n in workload.flaws.items()] == [(1, True)]


def test_the_request_has_the_totals_of_the_record(read):
    train, _, mesh = (job.ask for job in read(joined("|")).jobs)
    assert (train.resources.nodes.least, train.resources.cores, train.resources.gpus) == (2, 16, 4)
    assert train.options.mem == 32000 << 20
    assert (mesh.resources.nodes.least, mesh.resources.cores) == (2, 3)
    assert read(joined("|"), 2).jobs[0].ask.resources.cores == 8


def test_a_job_in_two_saved_periods_counts_once_and_at_its_full_length(read):
    later = joined("|").replace("Unknown|02:00:00", f"{DAY}11:05:00|03:00:00")
    workload = read(joined("|") + later.replace("RUNNING", "COMPLETED"))
    assert ([job.runtime for job in workload.jobs], workload.flaws) == ([90000, 1820, 10800], {})


def test_raw_fields_and_the_time_at_which_a_job_became_eligible(read):
    text = (
        "JobIDRaw|Submit|Eligible|Start|ElapsedRaw|TimelimitRaw|NNodes|NCPUS\n"
        "5|1700000000|1700000100|1700000130|77|2|16|2K\n"
    )
    workload = read(text)
    assert jobs_of(workload) == [("5", "", "", 77, 120, 30, 2048, 0)]
    assert "no job has a GPU count" in workload.warnings[0]


def test_with_no_elapsed_time_a_running_job_lasts_to_the_end_of_the_file(read):
    workload = read(joined("|", [row[:7] + row[8:] for row in TABLE]))
    assert [job.runtime for job in workload.jobs] == [90000, 1820, 90300]


def test_two_lists_of_tres_side_by_side_with_commas(read):
    text = (
        "JobID,NodeList,Submit,Elapsed,ReqTRES,AllocTRES\n"
        f"1,n[1,3-4],{DAY}08:00:00,01:00,cpu=3,node=3,cpu=6,gres/gpu=3,node=3\n"
    )
    assert read(text).jobs[0].ask.resources[2:4] == (2, 1)


REFUSED = {
    "no header": (joined("|", TABLE[1:]), "no header"),
    "no header, semicolons": (joined(";", TABLE[1:]), "no header"),
    "no header, columns": (in_columns().split("\n", 2)[2], "no header"),
    "sacct's own fields": (
        "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|1|COMPLETED|0:0\n",
        "lacks Submit; Elapsed, or Start and End: use sacct -aXDP",
    ),
    "cut short": (in_columns(20), "line 3: alloctres is cut short"),
    "another time format": (joined("|").replace(DAY, "03/02/26 "), "line 2: submit must be a time"),
    "half a line": (joined("|")[:-40], "line 8: 8 fields, but the header has 11"),
    "none ran": (joined("|", [TABLE[0], TABLE[4]]), "no jobs that ran"),
    "scontrol's JSON": ('{"jobs": [{"job_id": 1, "submit_time": 5}]}', "no time.submission"),
    "only steps": (joined("|", [TABLE[0], TABLE[2]]), "only job steps"),
    "no TRES": (joined("|", [TABLE[0], [*TABLE[1][:-1], ""]]), "1 job ran with no count of CPUs"),
    "a failed query": (
        '{"jobs": [], "errors": [{"description": "Connection refused"}]}',
        "the error 'Connection refused'",
    ),
    "half a line in the middle": (
        joined("|", [TABLE[0], TABLE[1][:2], TABLE[3]]),
        "line 2: 2 fields, but the header has 11",
    ),
    "two ways to read it": (
        f"JobID|JobName|User|Comment|Submit|Elapsed|NCPUS\n1|a|b|c|d|{DAY}08:00:00|01:00|1\n",
        "line 2: free text holds the delimiter",
    ),
    "a year that has no local time": (joined("|").replace("2026-", "0001-"), "must be a time"),
    "two workloads": ('{"jobs": [{"runtime": 1}]}\n' * 2, "several workloads in a row"),
    "no jobs": ('{"meta": {}, "jobs": [], "errors": []}', "it has no jobs"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_history_that_cannot_be_read_says_why(read, case):
    text, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("flags", [False, True])
def test_sacct_json_of_older_and_newer_releases(read, flags):
    def job(number, state, start, end, elapsed, limit, **tres):
        amounts = [
            {"type": kind.partition("_")[0], "name": kind.partition("_")[2], "count": count}
            for kind, count in tres.items()
        ]
        if flags:
            limit = {"set": bool(limit), "infinite": not limit, "number": limit or 0}
        times = {"submission": 1000, "eligible": 1000, "start": start, "end": end}
        return {
            "job_id": number, "user": "ana", "partition": "gpu",
            "state": {"current": [state] if flags else state},
            "time": {**times, "elapsed": elapsed, "limit": limit},
            "tres": {"allocated": amounts if start else [], "requested": amounts},
            "steps": [{"tres": {"allocated": amounts}}],
        }  # fmt: skip

    jobs = [
        job(1, "COMPLETED", 1060, 1160, 100, 5, cpu=8, node=2, gres_gpu=2, energy=-2, mem=2048),
        job(2, "PENDING", 0, 0, 0, 5, cpu=1, node=1),
        job(3, "RUNNING", 1000, 0, 900, None, cpu=1, node=1),
    ]
    workload = read(json.dumps({"meta": {}, "jobs": jobs}))
    expected = [("1", "ana", "gpu", 100, 300, 60, 8, 2), ("3", "ana", "gpu", 900, 0, 0, 1, 0)]
    assert (jobs_of(workload), workload.skipped, len(workload.flaws)) == (expected, 1, 1)
    assert workload.jobs[0].ask.options.mem == 1 << 30
    periods = [{"jobs": some} for some in ([], jobs[:1], jobs)]
    assert jobs_of(read("\n".join(map(json.dumps, periods)))) == expected
    assert jobs_of(read(json.dumps(periods))) == expected


FREE_TEXTS = [
    "a|b", "|", "a||b|", "cd data\nmake all", "a | b\n\n# c\n---\nd | e | f", '"a|b', 'a\n"b"',
    "1|ana|gpu", "end\n", f"--begin={DAY}09:00:00 |\n02:00:00",
]  # fmt: skip
LAYOUTS = [
    "JobID|JobName|Constraints|User|Partition|Submit|Start|Elapsed|AllocTRES|SubmitLine|Timelimit",
    "JobName|JobID|User|Partition|Submit|Start|Elapsed|Timelimit|AllocTRES|WorkDir|SubmitLine",
    "JobID|JobName|User|Partition|Comment|Submit|Start|Elapsed|Timelimit|AllocTRES|SubmitLine|",
    "Account|AdminComment|AllocTRES|AveRSS|Comment|Constraints|Elapsed|Flags|JobID|JobName|Layout|"
    "Partition|QOS|Start|Submit|SubmitLine|SystemComment|Timelimit|User|WCKey|WorkDir",
]


@pytest.mark.parametrize("text", FREE_TEXTS)
@pytest.mark.parametrize("header", LAYOUTS)
def test_free_text_may_hold_the_delimiter_and_line_breaks(read, header, text):
    names, usual = header.split("|"), dict(zip(*TABLE[:2]))
    expected = [(str(n), *JOBS[0][1:]) for n in range(3)]
    free = [n for n in names if n.endswith(("Name", "Constraints", "Comment", "Line", "Dir"))]
    for odd in [*([name] for name in free), free]:
        for place in range(3):
            jobs = [{**usual, "JobID": str(n)} for n in range(3)]
            jobs[place].update(dict.fromkeys(odd, text))
            rows = [names, *([job.get(name, "") for name in names] for job in jobs)]
            assert jobs_of(read(joined("|", rows))) == expected, (odd, place)


def test_a_spreadsheet_quotes_a_line_break(read):
    assert jobs_of(read(from_a_spreadsheet().replace("train", '"a,\nb"'))) == JOBS


def test_alternatives_are_a_constraint_where_no_other_job_shows_the_names(read):
    text = (
        "JobID|JobName|User|Partition|Constraints|Submit|Elapsed|NCPUS\n"
        f"1|run|ana|gpu|v100|a100|{DAY}08:00:00|01:00|1\n"
    )
    assert [(job.user, job.ask.queue) for job in read(text).jobs] == [("ana", "gpu")]


def with_tres(*lists):
    rows = [f"{n}|{DAY}08:00:00|{DAY}08:00:00|01:00|cpu=8,{it}\n" for n, it in enumerate(lists)]
    return "JobID|Submit|Start|Elapsed|AllocTRES\n" + "".join(rows)


@pytest.mark.parametrize(
    ("tres", "gpus", "slots"),
    [
        ("gres/gpu:1g.10gb=1,gres/gpu=1,node=1", 1 / 7, 1),
        ("gres/gpu:nvidia_a100_3g.20gb=2,node=1", 6 / 7, 1),
        ("gres/gpu:a30_2g.12gb=1,gres/gpu=1,node=1", 1 / 2, 1),
        ("gres/gpu:3g.40gb=1,gres/gpu:a100=1,gres/gpu=2,node=1", 10 / 7, 2),
        ("gres/gpu:1g.10gb=7,gres/gpu=7,node=2", 1, 1),
        ("gres/mps=50,node=1", 1 / 2, 1),
        ("gres/shard:a40=4,gres/shard=4,node=2", 1 / 4, 1),
    ],
)
def test_parts_of_gpus_become_shares(read, tres, gpus, slots):
    workload = read(with_tres(tres, "gres/shard=1"), 1, 16)
    job, tree = workload.jobs[0], workload.jobs[0].ask.resources
    asked = tree.nodes.least * tree.slots.least * job.ask.options.gpu_share / WHOLE_GPU
    assert (job.recorded.gpus, asked) == pytest.approx((gpus, gpus))
    assert (tree.slots.least, workload.warnings) == (slots, [])


def test_a_card_with_its_memory_in_its_name_is_whole(read):
    [job] = read(with_tres("gres/gpu:a100_80gb=1,gres/gpu:a10g_24gb=1,gres/gpu=2,node=1")).jobs
    assert (job.ask.resources.gpus, job.ask.options.gpu_share) == (2, 0)


def test_a_gpu_has_at_least_the_shards_of_any_job(read):
    workload = read(with_tres("gres/shard=2,node=1", "gres/shard=16,node=2"))
    assert [job.recorded.gpus for job in workload.jobs] == [1 / 4, 2]
    assert "taken to have 8 shards" in workload.warnings[0]


def test_each_run_of_a_requeued_job_waits_from_the_end_of_the_last(read):
    rows = [("11:00", "COMPLETED"), ("08:10", "PREEMPTED"), ("09:30", "REQUEUED")]
    text = "JobID|Submit|Start|Elapsed|State|NCPUS\n" + "".join(
        f"7|{DAY}08:00:00|{DAY}{start}:00|01:00:00|{state}|4\n" for start, state in rows
    )
    found = [(job.recorded.wait, job.recorded.ran_again) for job in read(text).jobs]
    assert found == [(600, True), (1200, True), (1800, False)]


PARIS = "CET-1CEST,M3.5.0,M10.5.0/3"
# The zone of the replay; the day; submission, start and end; Elapsed; the wait; a warning.
CLOCKS = {
    "forward in the wait": (PARIS, "03-29", "01:55 03:00 04:00", "01:00", 300, ""),
    "forward in the run": (PARIS, "03-29", "01:00 01:30 03:30", "01:00", 1800, ""),
    "back in the wait": (PARIS, "10-25", "01:30 03:30 04:00", "00:30", 10800, ""),
    "a start before its submission": (PARIS, "10-25", "02:50 02:10 02:20", "00:10", 1200, ""),
    "the first time": (PARIS, "10-25", "01:30 02:30 03:30", "02:00", 3600, ""),
    "the second time": (PARIS, "10-25", "01:30 02:30 03:30", "01:00", 7200, ""),
    "either time": (PARIS, "10-25", "02:10 03:10 03:20", "00:10", 3600, "clocks repeat"),
    "saved in UTC": (PARIS, "03-29", "01:00 01:30 03:30", "02:00", 1800, ""),
    "another zone": ("UTC", "03-29", "01:00 01:30 03:30", "01:00", 1800, "set TZ"),
}


@pytest.mark.parametrize("case", CLOCKS)
def test_waits_across_a_change_of_the_clocks(read, monkeypatch, request, case):
    zone, day, times, elapsed, wait, warning = CLOCKS[case]
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    cells = [f"2026-{day}T{it}:00" for it in times.split()]
    row = ["1", *cells, f"{elapsed}:00", "cpu=1,gres/gpu=1,node=1"]
    workload = read("JobID|Submit|Start|End|Elapsed|AllocTRES\n" + joined("|", [row]))
    said = "".join([*workload.warnings, *workload.flaws])
    assert workload.jobs[0].recorded.wait == wait
    assert warning in said if warning else not said


def swf(number, submit, wait, runtime, status):
    return f"{number} {submit} {wait} {runtime} 4 -1 -1 4 500 -1 {status} 7 1 1 2 1 -1 -1\n"


STRETCHES = swf(1, 10, 5, 100, 2) + swf(1, -1, 60, 150, 2) + swf(1, -1, 60, 50, 3)


@pytest.mark.parametrize(
    "lines",
    [
        swf(1, 10, 5, 300, 1) + STRETCHES,
        STRETCHES + swf(1, 10, 5, 300, 1),
        STRETCHES,
        "# job submit wait user partition\n" + STRETCHES,
        STRETCHES.replace("1 -1 60", "1 10 60"),
    ],
)
def test_a_checkpointed_job_counts_once(read, lines):
    workload = read(lines + swf(2, 20, 0, 30, 0) + swf(3, 30, 9, -1, 5))
    expected = [("1", "7", "2", 300, 500, 5, 4, None), ("2", "7", "2", 30, 500, 0, 4, None)]
    assert (jobs_of(workload), workload.skipped) == (expected, 1)
