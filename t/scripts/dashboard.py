"""dashboard.py DASHBOARD PROMETHEUS-ADDRESS: print what each query gives, as JSON by its panel.

It fails if Prometheus refuses a query, or if one gives no number.
"""

import json
import math
import sys
import urllib.parse
import urllib.request
from pathlib import Path

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(path, **parameters):
    url = f"http://{sys.argv[2]}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with DIRECT.open(url, timeout=30) as answer:
        return json.load(answer)["data"]


def values(expression):
    found = {
        " ".join(v for k, v in it["metric"].items() if k not in ("__name__", "instance", "job")): (
            float(it["value"][1])
        )
        for it in get("query", query=expression)["result"]
    }
    if not found or not all(map(math.isfinite, found.values())):
        sys.exit(f"{expression} gives {found}")
    return found


if __name__ == "__main__":
    dashboard = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    [variable] = [it for it in dashboard["templating"]["list"] if it["type"] == "query"]
    metric, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
    [chosen] = get(f"label/{label}/values", **{"match[]": metric})
    results = {
        panel["title"]: [
            values(
                it["expr"].replace(f"${variable['name']}", chosen).replace("$__rate_interval", "5m")
            )
            for it in panel["targets"]
        ]
        for panel in dashboard["panels"]
    }
    print(json.dumps(results))
