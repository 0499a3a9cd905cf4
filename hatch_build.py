"""Put man pages and shell completion into the wheel, made from the command's own parsers."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import shtab
from argparse_manpage.manpage import Manpage
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))

from fluxsched_py import __version__
from fluxsched_py.cli import main

# Flux's own completion has no way to add a command, so this stands in front of it.
_AFTER_FLUX = """
_flux_with_topo() {
  if [[ ${COMP_WORDS[1]} == topo && $COMP_CWORD -gt 1 ]]; then
    local COMP_WORDS=(flux-topo "${COMP_WORDS[@]:2}") COMP_CWORD=$((COMP_CWORD - 1))
    _shtab_flux_topo
  elif declare -F _flux_core >/dev/null; then
    _flux_core "$@"
  fi
}
if ! declare -F _flux_core >/dev/null && declare -F __load_completion >/dev/null; then
  __load_completion flux
fi
complete -F _flux_with_topo flux
"""


def _completion(shell: str) -> str:
    top = main.top_parser()
    top.prog = "flux-topo"
    below = {"": top.add_subparsers()}
    parsers = {}
    for name, (_, text) in main.COMMANDS.items():
        parent, _, word = name.rpartition(" ")
        if parent not in below:
            below[parent] = parsers[parent].add_subparsers()
        parsers[name] = below[parent].add_parser(word, help=text)
        if not any(other.startswith(f"{name} ") for other in main.COMMANDS):
            main.declare(parsers[name], name)
    for name in filter(None, below):  # after its subcommands, so that they are offered first
        main.declare(parsers[name], name)
    for parser in parsers.values():
        for action in parser._actions:
            named = str(action.metavar or action.dest).upper()
            if any(kind in named for kind in ("FILE", "XML", "JOBSPEC", "WORKLOAD")):
                action.complete = shtab.FILE
    return shtab.complete(top, shell) + (_AFTER_FLUX if shell == "bash" else "")


def _page(
    parser: argparse.ArgumentParser, title: str, summary: str, sections: dict[str, str]
) -> str:
    page = Manpage(parser)
    page.prog, page.description = title, summary
    page.source, page.manual = f"fluxsched-py {__version__}", "sched-topo"
    for heading, content in sections.items():
        page.add_section(heading, "=", content)
    return str(page)


def _man_pages() -> dict[str, str]:
    pages, entries = {}, []
    for name, (_, text) in main.COMMANDS.items():
        title = "flux-topo-" + name.replace(" ", "-")
        parser = argparse.ArgumentParser(prog=f"flux topo {name}")
        main.declare(parser, name)
        pages[title] = _page(parser, title, text, {"see also": ".BR flux-topo (1)"})
        entries.append(f".TP\n.BR {title} (1)\n{text}")
    top = main.top_parser()
    top.usage = "flux topo COMMAND [OPTIONS...]"
    sections = {"commands": "\n".join(entries), "see also": ".BR flux-run (1)"}
    return {"flux-topo": _page(top, "flux-topo", "use the sched-topo scheduler", sections), **pages}


class Hook(BuildHookInterface):
    """Hatchling calls this before and after it builds a wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Write the files, and say where they are installed."""
        files = {f"man/man1/{title}.1": text for title, text in _man_pages().items()}
        files["bash-completion/completions/flux-topo"] = _completion("bash")
        files["zsh/site-functions/_flux-topo"] = _completion("zsh")
        self._folder = tempfile.TemporaryDirectory()
        for name, text in files.items():
            path = Path(self._folder.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        build_data["shared_data"][self._folder.name] = "share"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Remove them."""
        self._folder.cleanup()
