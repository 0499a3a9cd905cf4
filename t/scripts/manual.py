"""Run the `console` examples of a page, and compare what they print and how they exit.

Job ids, times and paths may differ, and `...` stands for any text. A command must succeed, unless
the page's next command is `echo $?`, which shows its status. Lines that start with `> ` go on
with the command, as in a shell.

usage: manual.py PAGE [--large]

A replay of thousands of made-up jobs needs no other example, and is run only by --large, alone.
"""

import re
import subprocess
import sys
from pathlib import Path

CLOCK = r"(?:yesterday|today|tomorrow|\w{3} \w{3} \d+) \d\d:\d\d(?: \(in \w+(?: \w+)?\))?"
VOLATILE = rf"ƒ\w+|{CLOCK}|\d+\.\d{{3}}s:|(?<=\s)/\S*(?=/(?:lib|etc)/flux)"
STATUS = "echo $?"
LARGE = re.compile(r"flux topo simulate .*--jobs \d{4}")


def normal(text):
    return " ".join(re.sub(VOLATILE, "*", text).split())


def examples(page):
    """Each command, what it prints and its exit status."""
    found = []
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        for command, shown in re.findall(
            r"^\$ (.*(?:\n>(?: .*)?$)*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE
        ):
            if command == STATUS:
                found[-1][2] = int(shown)
            else:
                found.append([re.sub(r"\n> ?", "\n", command), shown, 0])
    return found


def check(command, shown, status):
    """What is wrong with an example, or nothing."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], text=True, timeout=400, check=False,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    # A command that `head` has stopped reading has not failed.
    got = 0 if done.returncode == 141 else done.returncode
    pattern = ".*".join(re.escape(part.strip()) for part in normal(shown).split("..."))
    if not re.fullmatch(pattern, normal(done.stdout)):
        return f"$ {command}\nThe page shows:\n{shown}But it prints:\n{done.stdout}"
    return f"$ {command}\nIt exits with {got}, not {status}." if got != status else ""


if __name__ == "__main__":
    found = examples(Path(sys.argv[1]).read_text(encoding="utf-8"))
    found = [it for it in found if bool(LARGE.match(it[0])) == ("--large" in sys.argv)]
    assert found, "the page has no examples"
    problems = [problem for example in found if (problem := check(*example))]
    sys.exit("\n".join(problems) or 0)
