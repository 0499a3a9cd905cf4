"""Print all that an SVG file says, a line for each piece. It fails if the file is not XML."""

import sys
from xml.etree import ElementTree

print(*ElementTree.parse(sys.argv[1]).getroot().itertext(), sep="\n")
