#!/usr/bin/env python3
"""Run the tests on all cores, and say what each file took, what failed and what was skipped."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from xml.etree import ElementTree

T = Path(__file__).resolve().parent
RESULTS = T / "test-results"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# These start first, so that none of them is left to run alone at the end.
LONGEST = (
    "t4200", "t4600", "t2500", "t2600", "t2910", "t4000", "t4100", "t3050", "t6000", "t2700",
    "t1300", "t2900", "t4710", "t4720", "t3100", "t2200", "t3000", "t6100", "t4700", "t3400",
)  # fmt: skip


class Tally:
    """How many tests passed, which failed, and how many were skipped for each reason."""

    def __init__(self):
        self.passed, self.failed, self.skipped = 0, [], Counter()

    def add_pytest(self, report, status):
        """Count the cases of a JUnit report. A run that broke without naming a case fails too."""
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        failed, seconds = [], Counter()
        for case in cases:
            seconds[case.get("classname")] += float(case.get("time"))
            if case.find("failure") is not None or case.find("error") is not None:
                failed.append(f"{case.get('classname')}: {case.get('name')}")
            elif (skip := case.find("skipped")) is not None:
                self.skipped[skip.get("message")] += 1
            else:
                self.passed += 1
        self.failed += failed or ([f"pytest exited with {status}"] if status else [])
        for name, took in seconds.most_common(8):
            print(f"{took:6.1f} s  {name}")

    def add_script(self, script, log, status):
        """Count a sharness script's tests, and return a few words on how it went."""
        if status == 0 and (whole := re.search(r"^1\.\.0 # SKIP (.*)", log, re.MULTILINE)):
            # It ran nothing, so a test in a loop counts once.
            count = len(re.findall(r"^\s*test_expect_", script.read_text(), re.MULTILINE))
            self.skipped[whole[1]] += count
            return f"{count} skipped"
        passed = len(re.findall(r"^ok \d+ - ", log, re.MULTILINE))
        missing = re.findall(r"^ok \d+ # skip .*\(missing (\w+).*\)$", log, re.MULTILINE)
        self.passed += passed
        self.skipped.update(why_missing(name) for name in missing)
        if status == 0 and f"\n1..{passed + len(missing)}\n" in log:
            return f"{passed} passed" + (f", {len(missing)} skipped" if missing else "")
        test = re.search(r"^not ok \d+ - (.*)", log, re.MULTILINE)
        ending = "it ran out of time" if status == 124 else f"it broke off with status {status}"
        self.failed.append(f"{script.name}: {test[1] if test else ending}")
        return "FAILED"

    def show(self):
        for reason, count in self.skipped.most_common():
            print(f"skipped {count}: {reason}")
        for name in self.failed:
            print(f"FAILED {name}")
        print(
            f"{self.passed} passed, {len(self.failed)} failed, {sum(self.skipped.values())} skipped"
        )


def why_missing(prerequisite):
    return {
        "EXPENSIVE": "ONLY make check-long RUNS IT",
        "FLUXION": "FLUXION DOES NOT NAME THE PREFIX OF AN INSTALLED FLUXION",
        "MACHINES": "../shared/topologies IS MISSING",
        "MAN": "man IS NOT ON PATH",
        "OPENMP": "cc CANNOT BUILD WITH -fopenmp",
        "PROMETHEUS": "prometheus OR promtool IS NOT ON PATH",
        "PYTHON36": "python3.6 IS NOT ON PATH, AND OLD_PYTHON NAMES NO OTHER",
        "VIRTUAL_QUEUES": "THIS FLUX HAS NO VIRTUAL QUEUES",
    }.get(prerequisite, f"{prerequisite} IS MISSING")


def run_pytest(tally, jobs):
    report = RESULTS / "pytest.xml"
    report.unlink(missing_ok=True)
    options = ["-q", "-rN", f"-n{jobs}", "--dist=worksteal", f"--junitxml={report}"]
    status = subprocess.call([sys.executable, "-m", "pytest", *options], cwd=T.parent)
    tally.add_pytest(report, status)


def run_script(script, long, running):
    """Return a script's log, its exit status, and its seconds on the clock and on the CPU."""
    log, start = RESULTS / f"{script.stem}.log", time.monotonic()
    # `timeout` ends the script's brokers with it, also when it is told to end.
    limit = ["timeout", "-k30", "3600" if long else "900"] if shutil.which("timeout") else []
    command = [*limit, script, "--verbose", "--immediate", *["--long-tests"] * long]
    with log.open("w") as out:
        child = subprocess.Popen(command, cwd=T, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    running.add(child)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    running.remove(child)
    wall, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    return log.read_text(errors="replace"), child.returncode, wall, cpu


def run_scripts(tally, scripts, jobs, long):
    # The others go by the length of their text, which is a fair guess at their time.
    place = {prefix: n for n, prefix in enumerate(LONGEST)}
    scripts = sorted(scripts, key=lambda s: (place.get(s.name[:5], len(place)), -s.stat().st_size))
    if not long:
        paths = [str(T / "scripts" / "quick_start"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    pool, running = ThreadPoolExecutor(jobs), set()
    try:
        runs = {pool.submit(run_script, script, long, running): script for script in scripts}
        for run in as_completed(runs):
            log, status, wall, cpu = run.result()
            outcome = tally.add_script(runs[run], log, status)
            if outcome == "FAILED":
                print(log)
            print(f"{wall:6.1f} s  {cpu:5.1f} s of CPU  {runs[run].name}: {outcome}")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for child in list(running):
            child.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", help="unit, broker, or the paths of broker scripts")
    parser.add_argument("--long", action="store_true", help="run the expensive broker tests too")
    args = parser.parse_args()
    scripts = [Path(word).resolve() for word in args.what if word not in ("unit", "broker")]
    for script in scripts:
        if not script.is_file():
            parser.error(f"{script} is no file")
    if "broker" in args.what:
        scripts = list(T.glob("t[0-9]*.t"))
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    RESULTS.mkdir(exist_ok=True)
    tally, start, jobs = Tally(), time.monotonic(), int(os.environ.get("JOBS") or 0)
    if "unit" in args.what:
        run_pytest(tally, jobs or CORES)
    # A broker script spends much of its time waiting, so two of them share a core.
    run_scripts(tally, scripts, jobs or 2 * CORES, args.long)
    print(f"\nThe tests took {time.monotonic() - start:.0f} s.")
    tally.show()
    return int(bool(tally.failed))


if __name__ == "__main__":
    sys.exit(main())
