"""Read the hwloc XML files that the config names, where a hanging file server does no harm."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from fluxsched_py import config
from fluxsched_py.broker import wire
from fluxsched_py.broker.file_work import FileWork, NoAnswer, Worker
from fluxsched_py.broker.sources import Reading
from fluxsched_py.broker.tasks import Work
from fluxsched_py.config import Config
from fluxsched_py.steps import Steps, finish
from fluxsched_py.topology import files
from rlite.errors import InputError

_LOOK_EVERY = 1.0  # seconds

Readings = dict[str, Reading]  # by path


class TopologyFiles:
    """Reads each file once for each config. `arrived` is called when files that hung are read."""

    def __init__(self, handle: Any, arrived: Callable[[], None]) -> None:
        self._handle, self._arrived = handle, arrived
        self._worker = Worker(handle)
        self._timer = handle.timer_watcher_create(0.0, self._try_again)
        self._paths: tuple[str, ...] = ()  # those of the config in force
        self._ahead: tuple[Config, Readings] | None = None  # read for a config that is on its way
        self.readings: Readings = {}  # it lacks the files that have not answered
        self.error = ""  # why it lacks them

    def read_ahead(self, settings: Config, fake_path: str) -> Work[None]:
        """Read the files of a new config. Raises `InputError` if one cannot be opened."""
        paths = _paths_of(settings, fake_path)
        try:
            readings = yield from self._read(paths, settings)
        except NoAnswer:
            if paths != self._paths:
                raise
            readings = {}  # the files that are in use need not keep the rest of it from applying
        self._ahead = (settings, readings)

    def adopt(self, settings: Config, fake_path: str) -> None:
        """Put a config's files in force. Unless they were read ahead, this waits for them."""
        ahead, self._ahead = self._ahead, None
        self._paths = _paths_of(settings, fake_path)
        try:
            is_read = ahead and ahead[0].topology == settings.topology
            fresh = ahead[1] if ahead and is_read else finish(self._read(self._paths))
        except NoAnswer as error:
            fresh, self.error = {}, str(error)
        known = {**self.readings, **fresh}
        self.readings = {path: known[path] for path in self._paths if path in known}
        if len(fresh) < len(self._paths):
            wire.arm(self._timer, _LOOK_EVERY)

    def _read(self, paths: tuple[str, ...], checked: Config | None = None) -> Work[Readings]:
        if not paths:
            return {}
        readings: Readings = yield from self._worker.do(paths, lambda it: _read(paths, checked, it))
        return readings

    def _try_again(self, *_: object) -> None:
        paths = self._paths

        def done(work: FileWork) -> None:
            try:
                readings = work.get()
            except NoAnswer:
                wire.arm(self._timer, _LOOK_EVERY)
                return
            if paths == self._paths:
                self.readings = readings
                self._arrived()

        self._worker.begin(paths, lambda it: _read(paths, None, it)).then(done)


def _paths_of(settings: Config, fake_path: str) -> tuple[str, ...]:
    return tuple(filter(None, dict.fromkeys([*(path for _, path in settings.topology), fake_path])))


def _read(paths: tuple[str, ...], checked: Config | None, work: FileWork) -> Steps[Readings]:
    """Read files in a thread. One that `checked` names must at least be there to read."""
    for number, (_, path) in enumerate(checked.topology if checked else ()):
        work.path = path
        if not os.access(path, os.R_OK):
            raise InputError(f"{config.NAME}.topology[{number}].path: cannot read {path}")
        yield
    readings = {}
    for path in paths:
        work.path = path
        try:
            readings[path] = Reading(files.read_graph(path))
        except InputError as error:
            readings[path] = Reading(None, str(error))
        yield
    return readings
