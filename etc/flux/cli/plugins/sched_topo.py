"""The --topo-* options of flux run, submit, bulksubmit, batch and alloc.

A plugin that fails to import aborts each of those commands, so this keeps to Python 3.6, as Flux
does. Where sched-topo cannot run, it offers Flux no plugin.
"""

import importlib
import os
import runpy
import sys
from typing import Any

from flux.cli import plugin

_PREFIX = os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../../..")
_HELPERS = os.path.abspath(os.path.join(_PREFIX, "lib/flux/fluxsched"))
# An instance's own tasks are only brokers, so these options pass to the jobs inside, in variables.
_INHERITED = {"membind": "FLUXSCHED_MEMBIND", "omp": "FLUXSCHED_OMP", "torch": "FLUXSCHED_TORCH"}

_VALUES = {
    "locality": ("RULE", "what to wait for: best (nothing), ideal, numa, socket or spread"),
    "max-distance": ("N", "wait until no core is further than NUMA distance N from its GPUs"),
    "wait": ("FSD", "insist this long, then take the best that is free"),
    "near": ("GLOB[,GLOB...]", "prefer cores near these devices, by name, type or PCI address"),
    "gres": ("TYPE[:N][,...]", "site-defined resources: for each slot, or from a pool for the job"),
    "mem": ("SIZE", "memory for each slot, such as 16G"),
    "gpu-mem": ("SIZE", "only GPUs with at least this much memory, such as 80G"),
    "gpu-model": ("GLOB,...", "only GPUs whose model name contains a GLOB, the first that is free"),
    "gpu-share": ("PART", "a part of one GPU for each slot, such as 1/4"),
    "switches": ("N", "wait for nodes under at most N leaf switches; 0 declines a default"),
    "within": ("LEVEL", "wait for nodes in one domain of LEVEL, such as leaf; any declines"),
    "segment": ("S", "with -N: each S consecutive nodes share a lowest domain; 1 declines"),
    "reservation": ("NAME", "run inside this reservation; see flux topo reserve --list"),
    "restart": ("N", "submit the job again, up to N times, if it loses a node or is preempted"),
    "min-time": ("FSD", "start sooner with a limit as short as this; it then grows when it can"),
    "start-within": ("FSD", "fail if the job has not started by then; 0 is now or never"),
    "quota": ("NAME", "charge this quota, if you are in several; see flux topo quota"),
}
_LISTS = ("near", "gres")
_FLAGS = {
    "bind": "bind each task to its own cores and GPUs",
    "no-bind": "do not, though the site's default is to",
    "membind": "bind each task to its own cores, and its memory to their NUMA nodes",
    "omp": "bind each task to its own cores, and set OMP_NUM_THREADS and OMP_PLACES to them",
    "torch": "set RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and the like for PyTorch",
    "borrow": "run on idle GPUs while over your quota, at the risk of being preempted",
}
_DESTS = {name: "topo_" + name.replace("-", "_") for name in (*_VALUES, *_FLAGS)}


def _is_supported() -> bool:
    try:
        from _flux._core import ffi, lib

        version = ffi.string(lib.flux_core_version_string()).decode()
        return not runpy.run_path(os.path.join(_HELPERS, "supported.py"))["obstacle"](version)
    except (ImportError, AttributeError, OSError):
        return False


def _substitute_inputs() -> None:
    """Have bulksubmit and --cc fill in {} here too. Flux lists the options for that in a table."""
    table = getattr(getattr(sys.modules.get("flux.cli.base"), "Xcmd", None), "mutable_args", {})
    table.update({_DESTS[name]: f"--topo-{name}=" for name in _VALUES})


def _load(name: str) -> Any:
    """Import a module of ours. Most jobs have no topo attributes, and never load the package."""
    runpy.run_path(os.path.join(_HELPERS, "locate.py"))
    return importlib.import_module(f"fluxsched_py.{name}")


def _options(system: "dict[str, Any]") -> Any:
    options = _load("options")
    asked = options.parse(system["topo"])
    options.check_initrc(asked, system.get("shell", {}).get("options", {}))
    return asked


class TopoPlugin(plugin.CLIPlugin):  # type: ignore[misc]
    """Options of the sched-topo scheduler. --topo-NAME=VALUE is short for -S topo.NAME=VALUE.

    By default a job starts at once on the best placement that is free. It can wait for more:

      --topo-locality=ideal    as good as on an idle node
      --topo-locality=numa     each slot inside one NUMA node; `socket` likewise
      --topo-locality=spread   cores evenly over the NUMA nodes
      --topo-switches=2        under at most two leaf switches
      --topo-within=block      all nodes in one block; `flux topo network` names the levels
      --topo-segment=8         each 8 consecutive nodes in one block or leaf
      --topo-wait=10m          insist that long, then take the best that is free

    --topo-gres takes filters on attributes: 'fpga[model=U280*,memory>=8G]:1,license:2'.
    `flux topo explain` shows what a job would get, and `flux topo why` why it waits.
    """

    def __init__(self, prog: str, prefix: str = "topo") -> None:
        super().__init__(prog, prefix=prefix)
        for name, (metavar, text) in _VALUES.items():
            action = "append" if name in _LISTS else "store"
            self.add_option(f"--{name}", action=action, metavar=metavar, help=text)
        for name, text in _FLAGS.items():
            self.add_option(f"--{name}", action="store_true", help=text)
        _substitute_inputs()

    def preinit(self, args: Any) -> None:
        """With --cc and in bulksubmit, Flux passes on only the values that are set on `args`."""
        for dest in _DESTS.values():
            setattr(args, dest, getattr(args, dest, None))

    def modify_jobspec(self, args: Any, jobspec: Any) -> None:
        """Turn the options into attributes."""
        given = {name: getattr(args, dest, None) for name, dest in _DESTS.items()}
        for name in _VALUES:
            value = given[name]
            if value is not None:
                value = ",".join(value) if isinstance(value, list) else value
                jobspec.setattr(f"system.topo.{name}", value)
        if given["bind"] or given["no-bind"]:
            jobspec.setattr("system.topo.bind", not given["no-bind"])
        for name in ("membind", "omp", "torch", "borrow"):
            if given[name] or os.environ.get(_INHERITED.get(name, "")):
                jobspec.setattr(f"system.topo.{name}", True)
        system = jobspec.attributes.get("system", {})
        if "afterok" in str(system.get("dependencies")):
            _load("broker.restarts.submitting").follow_last_runs(system["dependencies"])
        if "topo" not in system:
            return
        asked = _options(system)
        if asked.restart:
            _load("broker.restarts.submitting").check(self.prog, system)
            if self.prog == "run" and "FLUX_EXEC_PATH" in os.environ:
                os.environ["FLUX_EXEC_PATH"] = f"{_HELPERS}/attach:{os.environ['FLUX_EXEC_PATH']}"
        if self.prog in ("batch", "alloc"):
            for name, variable in _INHERITED.items():
                if getattr(asked, name):
                    system.setdefault("environment", {})[variable] = "1"
        elif asked.membind:
            self._bind_memory(jobspec, system)

    def _bind_memory(self, jobspec: Any, system: "dict[str, Any]") -> None:
        command = jobspec.tasks[0]["command"]
        system.setdefault("job", {}).setdefault("name", os.path.basename(command[0]))
        wrapper = [sys.executable, "-I", "-S", os.path.join(_HELPERS, "membind.py")]
        jobspec.tasks[0]["command"] = wrapper + command

    def validate(self, jobspec: Any) -> None:
        """Refuse a misspelt option or value."""
        system = jobspec.attributes.get("system", {})
        if system.get("topo") is not None:
            _options(system)


if not _is_supported():
    del TopoPlugin
