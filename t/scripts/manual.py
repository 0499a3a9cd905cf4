"""Run the `console` examples of a page, and compare what they print.

Job ids, times and paths may differ, and `...` stands for any text.
"""

import re
import subprocess
import sys
from pathlib import Path

VOLATILE = r"ƒ\w+|\w{3} \d\d [\d:]{8} \(in \S+\)|\d+\.\d{3}s:|(?<=\s)/\S*(?=/(?:lib|etc)/flux)"


def normal(text):
    return " ".join(re.sub(VOLATILE, "*", text).split())


def examples(page):
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def output_of(command):
    return subprocess.run(
        command, shell=True, text=True, timeout=400, check=False,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ).stdout  # fmt: skip


if __name__ == "__main__":
    found = list(examples(Path(sys.argv[1]).read_text(encoding="utf-8")))
    assert found, "the page has no examples"
    for command, shown in found:
        printed = output_of(command)
        pattern = ".*".join(re.escape(part.strip()) for part in normal(shown).split("..."))
        if not re.fullmatch(pattern, normal(printed)):
            sys.exit(f"$ {command}\nThe page shows:\n{shown}But it prints:\n{printed}")
