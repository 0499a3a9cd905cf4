"""Reservations for Unix groups and banks, and the lookups behind them."""

import grp
import json
import os
import pwd

import pytest
from rig import machine

from fluxsched_py.broker import name_service
from fluxsched_py.engine import booking

NODE = machine([4, 4])
OLD_ENTRY = {"name": "a", "start": 0, "duration": 60, "nnodes": 0, "users": [7], "repeat": ""}


def test_a_group_enters_its_reservation_which_is_no_maintenance_window(rig):
    r = rig(NODE, preempt=True)
    r.inventory.set_groups(7, frozenset([100, 200]))
    r.inventory.set_groups(8, frozenset([100]))
    r.reserve("class", "0", 0, 500, groups=(200,))
    assert r.submit(reservation="class", user=7) in r.started
    assert "for other users" in r.denied[r.submit(reservation="class", user=8)]
    assert "for other users" in r.denied[r.submit(reservation="class", user=9)]
    assert r.submit(after=0, user=8) in r.started


def test_an_entry_without_the_new_keys_opens_whole():
    old = booking.read(OLD_ENTRY, 1)
    assert (old.users, old.groups, old.banks, old.maintenance) == ((7,), (), (), False)
    new = old._replace(users=(), groups=(200,), banks=("physics",))
    assert booking.read(json.loads(json.dumps(booking.write(new))), 1) == new
    assert not new.maintenance


@pytest.mark.parametrize("user", ["root", "daemon", "nobody"])
def test_a_user_has_the_groups_that_the_c_library_gives(user):
    entry = pwd.getpwnam(user)
    found = name_service.person(entry.pw_uid)
    assert found.name == user
    assert found.gids == set(os.getgrouplist(user, entry.pw_gid))
    assert grp.getgrgid(entry.pw_gid).gr_name in found.groups


def test_what_is_unknown():
    assert name_service.person(4_000_000_123) == name_service.Person()
    names = [("user", "root"), ("user", "no such user"), ("group", "no\0group")]
    assert list(name_service.ids(names).values()) == [0, None, None]
