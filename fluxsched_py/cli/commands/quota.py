"""flux topo quota: each group's quota, use, borrowing and waiting jobs."""

from __future__ import annotations

import argparse

from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.cli.text import output
from fluxsched_py.cli.text.output import Output
from fluxsched_py.values import Json
from rlite.errors import InputError, unknown

_AMOUNTS = ("gpus", "per_user", "used", "borrowed")
_FIELDS = ("name", "model", "user", *_AMOUNTS, "running", "waiting", "over_quota")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("name", nargs="?", metavar="NAME", help="show only this quota")
    parser.add_argument("--by", choices=("user",), help="a row for each user who has jobs")
    output.add_table_options(parser, _FIELDS)


def run(args: argparse.Namespace, out: Output) -> None:
    """List the quotas."""
    with Instance() as instance:
        answer = instance.scheduler("quotas")
    quotas = [it for it in answer["quotas"] if args.name in (None, it["name"])]
    if args.name and not quotas:
        raise InputError(unknown("quota", args.name, [it["name"] for it in answer["quotas"]]))
    if out.as_json:
        out.json({**answer, "quotas": quotas})
        return
    if quotas or not out.chatty:
        rows_of = _by_user if args.by else _by_model
        out.listing([_row(row) for quota in quotas for row in rows_of(quota)], _FIELDS)
    else:
        out.show("No quota applies.")
    output.warn(answer["problems"])


def _by_model(quota: Json) -> list[Json]:
    """A row for the whole quota, and one for each of its models."""
    whole = {**quota, "per_user": quota["gpus_per_user"]}
    return [whole, *[{**model, "name": quota["name"]} for model in quota["models"]]]


def _by_user(quota: Json) -> list[Json]:
    same = {"name": quota["name"], "per_user": quota["gpus_per_user"]}
    return [{**it, **same, "user": output.user_name(it["user"])} for it in quota["users"]]


def _row(entry: Json) -> Json:
    row = {field: entry.get(field) for field in _FIELDS}
    for field in _AMOUNTS:
        amount = row[field]
        row[field] = int(amount) if amount is not None and amount == int(amount) else amount
    return row
