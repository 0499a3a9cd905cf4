"""The parts of `flux topo doctor`."""

from fluxsched_py.cli.commands.doctor.command import add_arguments, run

__all__ = ["add_arguments", "run"]
