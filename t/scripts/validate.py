"""Check the JSON on standard input against one of the published schemas."""

import json
import sys
from pathlib import Path

import jsonschema

schema = Path(__file__).resolve().parents[2] / "etc" / "fluxsched" / f"{sys.argv[1]}.schema.json"
jsonschema.validate(json.load(sys.stdin), json.loads(schema.read_text()))
