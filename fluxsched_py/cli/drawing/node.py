"""Draw a node as SVG: a row for each package, a box for each NUMA node, a square for each core."""

from __future__ import annotations

from typing import Any
from xml.etree.ElementTree import Element

from fluxsched_py import values
from fluxsched_py.cli.drawing.canvas import add, box, document, page
from fluxsched_py.cli.inputs import node as nodes
from fluxsched_py.cli.text.output import job_name

_CORE, _PER_ROW, _GAP, _LINE, _DEVICE = 26, 8, 10, 18, 34
_BOX = _PER_ROW * _CORE + 2 * _GAP
_BOXES_A_ROW = 4
_LONGEST_LABEL = 34
_JOB_COLOURS = ("#f6c177", "#9ccfd8", "#eba0ac", "#c4a7e7", "#b5d99c", "#f2b5d4", "#a3bffa")


def _devices(node: dict[str, Any], domain: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The title, detail and colour of each device that hangs from a NUMA node."""
    found = []
    for gpu in domain["gpus"]:
        size = f"  {values.format_size(gpu['memory_bytes'])}" if gpu["memory_bytes"] else ""
        colour = _colour(node, "gpus", gpu["id"]) or "#d3f0d8"
        found.append((f"GPU {gpu['id']}{size}  {gpu['pci'] or ''}", gpu["model"] or "", colour))
    for nic in domain["nics"]:
        colour, role = "#e6dcf7" if nic["fabric"] else "#eeeeee", nodes.nic_role(nic)
        found.append((f"NIC {' '.join(nic['names'])}", f"{nic['pci'] or ''}{role}", colour))
    return found + [(item["type"], item["name"], "#fdf0c5") for item in domain["items"]]


def _colour(node: dict[str, Any], kind: str, number: int) -> str | None:
    jobs = nodes.holders(node, kind, number)
    return _JOB_COLOURS[node["jobs"].index(jobs[0]) % len(_JOB_COLOURS)] if jobs else None


def _height(node: dict[str, Any], domain: dict[str, Any]) -> int:
    rows = -(-len(domain["cores"]) // _PER_ROW)
    return 2 * _LINE + _GAP + rows * _CORE + len(_devices(node, domain)) * (_DEVICE + 4) + _GAP


def _domain(
    parent: Element, node: dict[str, Any], numa: int | None, domain: dict[str, Any], x: int, y: int
) -> None:
    add(
        parent,
        "text",
        nodes.domain_title(numa, domain),
        x=x + _GAP,
        y=y + _LINE,
        font_weight="bold",
    )
    cpus = nodes.ids([cpu for core in domain["cores"] for cpu in core["cpus"]])
    add(
        parent,
        "text",
        _short(f"CPUs {cpus}" if cpus else ""),
        x=x + _GAP,
        y=y + 2 * _LINE - 3,
        font_size=10,
    )
    y += 2 * _LINE + 4
    for n, core in enumerate(domain["cores"]):
        left, top = x + _GAP + n % _PER_ROW * _CORE, y + n // _PER_ROW * _CORE
        box(
            parent, left, top, _CORE - 2, _CORE - 2, _colour(node, "cores", core["id"]) or "#ffffff"
        )
        add(
            parent,
            "text",
            str(core["id"]),
            x=left + _CORE // 2 - 1,
            y=top + 16,
            font_size=10,
            text_anchor="middle",
        )
    y += -(-len(domain["cores"]) // _PER_ROW) * _CORE + 4
    for title, detail, colour in _devices(node, domain):
        add(
            box(parent, x + _GAP, y, _BOX - 2 * _GAP - 2, _DEVICE, colour),
            "title",
            f"{title} {detail}",
        )
        add(parent, "text", _short(title), x=x + _GAP + 5, y=y + 14, font_size=11)
        add(parent, "text", _short(detail), x=x + _GAP + 5, y=y + 28, font_size=10, fill="#444444")
        y += _DEVICE + 4


def _short(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def draw(node: dict[str, Any]) -> str:
    """The SVG document that shows one node."""
    root = page()
    add(root, "text", node["name"], x=_GAP, y=_LINE + 4, font_size=16, font_weight="bold")
    x, y, width, tallest = _GAP, 2 * _LINE, 2 * _BOX, 0
    for package, domains in nodes.sections(node).items():
        across = min(len(domains), _BOXES_A_ROW)
        height = max(_height(node, domain) for domain in domains.values())
        size = (
            across * (_BOX + _GAP) + _GAP,
            -(-len(domains) // across) * (height + _GAP) + _LINE + _GAP,
        )
        if x > _GAP and x + size[0] > _BOXES_A_ROW * (_BOX + 3 * _GAP) + _GAP:
            x, y, tallest = _GAP, y + tallest + _GAP, 0
        box(root, x, y, *size, "#f3f5f8")
        add(root, "text", "" if package is None else f"Package {package}", x=x + _GAP, y=y + _LINE)
        for n, (numa, domain) in enumerate(domains.items()):
            left, top = (
                x + _GAP + n % across * (_BOX + _GAP),
                y + _LINE + _GAP + n // across * (height + _GAP),
            )
            box(root, left, top, _BOX, height, "#dfeaf6")
            _domain(root, node, numa, domain, left, top)
        x, tallest = x + size[0] + _GAP, max(tallest, size[1])
        width = max(width, x)
    y += tallest + _GAP
    for n, job in enumerate(node.get("jobs", ())):
        box(root, _GAP, y, 14, 14, _JOB_COLOURS[n % len(_JOB_COLOURS)])
        gpus = f", GPUs {job['gpus']}" if job["gpus"] else ""
        add(
            root, "text", f"{job_name(job['id'])}: cores {job['cores']}{gpus}", x=3 * _GAP, y=y + 12
        )
        y += _LINE + 2
    return document(root, width, y)
