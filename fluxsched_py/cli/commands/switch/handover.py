"""The steps of a switch, and the way back from each of them.

The old scheduler is unloaded before the queues are stopped. A stop withdraws jobs one at a time,
and a scheduler that was still there would start those behind them. The new scheduler is shown no
pending job until it has said that it can run them all, and is then shown them in their order. A
scheduler's only state is its jobs' R, so the old one is restored by loading it again.
"""

from __future__ import annotations

from fluxsched_py.cli.commands.switch import fluxion, jobs, modules, obstacles, queues
from fluxsched_py.cli.commands.switch.modules import FLUXION, Scheduler
from fluxsched_py.cli.commands.switch.obstacles import Obstacle, Refused
from fluxsched_py.cli.instance.live import Instance
from fluxsched_py.config.fluxion import RESOURCE
from rlite.errors import InputError

_HOLD = 0  # the urgency of a held job


def hand_over(instance: Instance, old: Scheduler, new: Scheduler, force: bool) -> list[Obstacle]:
    """Put the new scheduler in place, or leave the old one. Returns the obstacles overridden."""
    instance.ignore_interrupts()
    try:
        with modules.failure_spares_the_instance(instance):
            return _replace(instance, old, new, force)
    except OSError as error:
        raise InputError(f"{_text(error)}; the switch is not finished, so run it again") from None


def finish(instance: Instance, current: Scheduler, force: bool) -> list[Obstacle]:
    """Take the last steps of a switch that was killed after its scheduler had loaded, if any."""
    if not queues.abandoned(instance):
        return []
    instance.ignore_interrupts()
    held = _hold_infeasible(instance, current.name, force)
    with modules.failure_spares_the_instance(instance):
        _resume(instance, current, set())
    return held


def _replace(instance: Instance, old: Scheduler, new: Scheduler, force: bool) -> list[Obstacle]:
    modules.keep_options(instance, old)
    started = queues.started(instance, bool(old.name))
    try:
        modules.unload(instance, old)
        queues.stop(instance, started)
        overridden = obstacles.foreseen(instance, jobs.read(instance), old.name, new.name)
        obstacles.insist(overridden, force)
        overridden += _hold(instance, obstacles.unstoppable(instance, old.name), force)
        _start(instance, new)
        overridden += _hold_infeasible(instance, new.name, force)
        _resume(instance, new, started)
    except Exception as failure:  # whatever it is, the instance needs a scheduler
        _restore(instance, old, new, started, failure)
        if not isinstance(failure, (InputError, OSError)):
            raise
        state = f"{old.name} is running again" if old.name else "no scheduler is loaded, as before"
        raise InputError(f"{_text(failure)}; {state}") from None
    modules.add_to_search_path(instance, new)
    return overridden


def _restore(
    instance: Instance, old: Scheduler, new: Scheduler, stopped: set[str | None], failure: Exception
) -> None:
    try:
        modules.unload(instance, new)
        if old.name:
            _start(instance, old)
            _resume(instance, old, stopped)
        else:
            queues.start(instance, stopped)
    except (Refused, InputError, OSError) as second:
        modules.unload(instance, old)
        queues.start(instance, stopped)
        raise InputError(
            f"{_text(failure)}; and {_text(second)}. No scheduler is loaded: jobs run on, or wait"
            " until you correct that and switch again"
        ) from None


def _resume(instance: Instance, scheduler: Scheduler, stopped: set[str | None]) -> None:
    """Start the queues that this switch or a killed one has stopped.

    The jobs of the first would pass those of the others. So queues that cannot be started at once
    are started while the scheduler is unloaded once more.
    """
    stopped = {*stopped, *queues.abandoned(instance)}
    if queues.can_start_at_once(instance, stopped):
        queues.start(instance, stopped)
        return
    modules.unload(instance, scheduler)
    queues.start(instance, stopped)
    _start(instance, scheduler)


def _start(instance: Instance, scheduler: Scheduler) -> None:
    holders = jobs.read_holders(instance)
    adapt = fluxion.set_aside if scheduler.name == FLUXION else fluxion.put_back
    adapt(instance, holders)
    for module in scheduler.modules:
        modules.load(instance, module)
        if module.name == RESOURCE and (ids := fluxion.rejected(instance, holders)):
            text = "fluxion would end running jobs that it cannot find room for in its graph"
            raise Refused([Obstacle(text, ids, "")])
    jobs.send_missed_frees(instance, holders)


def _hold_infeasible(instance: Instance, new: str, force: bool) -> list[Obstacle]:
    return _hold(instance, obstacles.infeasible(instance, jobs.read_pending(instance), new), force)


def _hold(instance: Instance, found: list[Obstacle], force: bool) -> list[Obstacle]:
    obstacles.insist(found, force)
    holds = [{"id": job, "urgency": _HOLD} for obstacle in found for job in obstacle.jobs]
    instance.calls("job-manager.urgency", holds)
    return found


def _text(failure: Exception) -> str:
    if isinstance(failure, Refused):
        return "; ".join(obstacle.text for obstacle in failure.obstacles)
    return str(getattr(failure, "strerror", None) or failure)
