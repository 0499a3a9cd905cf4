"""For the tests of pictures and overviews."""

import json
from xml.etree import ElementTree

from fluxsched_py.cli.instance.census import Census
from fluxsched_py.engine import report

HOSTILE = '<b a="\\n">&\x1b[2J'


def census_of(rig, queues=None):
    """The nodes of a rig, as `flux topo` gets them from a broker."""
    pages = [rig.ask(report.node_page, 0)]
    while pages[-1]["next"]:
        pages.append(rig.ask(report.node_page, pages[-1]["next"]))
    return Census(json.loads(json.dumps(pages)), queues or {})


def texts(picture):
    """All that an SVG document says, in its tooltips too."""
    return list(ElementTree.fromstring(picture).itertext())
