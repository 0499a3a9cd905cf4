"""Numbers, times, users and long messages, as people read them."""

import os
import pwd
from datetime import datetime, timedelta

import pytest

from fluxsched_py.cli.text import output, times
from rlite.errors import quote
from rlite.words import length, plural, shorten


def test_plural():
    counted = [(1, "leaf"), (2, "leaf"), (0, "GPU"), (3, "switch"), (2, "NUMA node")]
    assert [plural(*each) for each in counted] == [
        "1 leaf", "2 leaves", "0 GPUs", "3 switches", "2 NUMA nodes",
    ]  # fmt: skip


@pytest.mark.parametrize("text", ["every word of this stays whole " * 5, "gpu0,gpu17,gpu255," * 9])
def test_a_message_is_cut_between_words(text):
    words = text.replace(",", " ").split()
    for limit in range(20, len(text)):
        short = shorten(text, limit)
        kept = short.removesuffix("...").replace(",", " ").split()
        assert (short[-3:], kept) == ("...", words[: len(kept)])
        assert limit - 12 < len(short) <= limit
    assert shorten(text, len(text)) == text


def test_some_of_a_very_long_word_is_shown():
    assert shorten("no host " + "x" * 99, 30) == "no host " + "x" * 19 + "..."
    assert quote("several words " * 9).endswith(("several...", "words..."))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(7, "7s"), (59.7, "1m"), (90, "1m 30s"), (3599, "1h"), (5400, "1h 30m"), (200_000, "2d 8h")],
)
def test_length(seconds, text):
    assert length(seconds) == text


def test_clock():
    nine = datetime.now().replace(hour=9, minute=5)
    days = [times.clock((nine + timedelta(days=n)).timestamp()) for n in (-1, 0, 1)]
    assert days == ["yesterday 09:05", "today 09:05", "tomorrow 09:05"]
    assert times.clock(datetime(2001, 1, 4, 9, 5).timestamp()) == "Thu Jan 4 2001 09:05"
    assert "(in " in times.moment(1e300)


def test_a_long_hostlist_is_cut_and_counted():
    odd = f"node[{','.join(map(str, range(101, 200, 2)))}]"
    assert output.some_hosts(odd) == "node[101,103,105,107...] (50 nodes)"
    assert output.some_hosts("node[0-4095]") == "node[0-4095]"


def test_user_name():
    names = [output.user_name(user) for user in (os.getuid(), 4_000_000_001, None)]
    assert names == [pwd.getpwuid(os.getuid()).pw_name, "4000000001", "(private)"]
