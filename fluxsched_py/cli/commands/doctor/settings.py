"""Check the config, and the network's files that it names."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from fluxsched_py import config
from fluxsched_py.cli.commands.doctor import quotas
from fluxsched_py.cli.commands.doctor.finding import MAX_LISTED, Finding
from fluxsched_py.cli.inputs import site
from fluxsched_py.cli.instance import fluxion_settings
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.files import documents
from fluxsched_py.sim import network_files
from rlite.errors import InputError, unknown
from rlite.words import plural


def in_file(path: str) -> Iterator[Finding]:
    """Check a TOML file without an instance."""
    ours = config.Config()
    try:
        ours = config.parse(site.table_in(path))
        yield Finding("config", "ok", f"{path} parses")
    except InputError as error:
        yield Finding("config", "error", str(error), "correct the file")
    yield from quotas.overlaps(ours.quotas)
    try:
        levels, members, notes = network_files.read(ours.network).domains()
        yield from _network(levels, len(members), notes)
    except InputError as error:
        yield Finding("network", "error", str(error), "correct the file")
    with contextlib.suppress(InputError):
        table = documents.toml_in(path)
        if "queues" in table:  # if not, they may be in another of the instance's files
            yield from _queues(table, ours)
        yield from _fluxion(fluxion_settings.ignored(table, ours))


def of_instance(
    instance: Instance, table: dict[str, Any]
) -> Generator[Finding, None, config.Config]:
    """Check the config that an instance has loaded, which is `table`. Returns our part of it."""
    ours = config.Config()
    try:
        ours = config.parse(table.get(config.NAME))
        yield Finding("config", "ok", "[sched-topo] parses")
    except InputError as error:
        yield Finding("config", "error", str(error), "correct that key, then `flux config reload`")
    yield from _queues(table, ours)
    yield from _fluxion(fluxion_settings.ignored_in(instance, ours))
    return ours


def live_network(instance: Instance) -> Iterator[Finding]:
    """Check the network that the scheduler has read."""
    status = instance.scheduler("network")
    if status["error"]:
        fix = "correct the file, then `flux topo network reload`"
        yield Finding("network", "error", status["error"], fix)
    lowest = [group for group in status["groups"] if any(group["path"])]
    yield from _network(status["levels"], len(lowest), status["notes"])


def _queues(table: dict[str, Any], ours: config.Config) -> Iterator[Finding]:
    known = table["queues"] if isinstance(table.get("queues"), dict) else {}
    for queue in [queue for queue in ours.queues if queue not in known][:MAX_LISTED]:
        message = f"[sched-topo.queues.{queue}] has no effect: {unknown('queue', queue, known)}"
        yield Finding("queues", "warning", message, "rename or remove it, or add it to [queues]")


def _network(levels: Sequence[str], lowest: int, notes: list[str]) -> Iterator[Finding]:
    if levels:
        message = f"levels {', '.join(levels)}, with {plural(lowest, 'lowest domain')}"
        yield Finding("network", "ok", message)
    yield from (Finding("network", "note", note) for note in notes)


def _fluxion(settings: Iterator[fluxion_settings.Ignored]) -> Iterator[Finding]:
    return (Finding("Fluxion", "warning", *setting) for setting in settings)
