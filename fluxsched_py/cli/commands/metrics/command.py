"""flux topo metrics: give the scheduler's figures to Prometheus."""

from __future__ import annotations

import argparse
import contextlib
import sys
import threading
import time
import urllib.parse
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.registry import Collector

from fluxsched_py.cli.commands.metrics import families as metric_families
from fluxsched_py.cli.instance import census
from fluxsched_py.cli.instance.live import Instance, prefix
from fluxsched_py.cli.text.output import Output
from fluxsched_py.values import Json
from rlite.errors import InputError, printable, quote

_LOOPBACK, _PORT = "127.0.0.1", 9788
_PATIENCE = 5.0  # seconds for one answer; Prometheus gives a scrape 10
_FRESH = 1.0  # seconds for which a reading is served again, so that scrapes cannot load Flux
_DASHBOARD = "etc/fluxsched/grafana-dashboard.json"
_ALERTS = "etc/fluxsched/prometheus-alerts.yml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--listen", nargs="?", const=str(_PORT), metavar="[HOST:]PORT",
        help=f"serve them over HTTP until stopped; by default on {_LOOPBACK}:{_PORT}",
    )  # fmt: skip
    what.add_argument(
        "--dashboard", action="store_true", help="print a Grafana dashboard for them instead"
    )
    what.add_argument(
        "--alerts", action="store_true", help="print alert rules for Prometheus instead"
    )


def run(args: argparse.Namespace, out: Output) -> None:
    """Print the metrics in Prometheus's text format, or serve them."""
    if args.dashboard or args.alerts:
        print(
            (prefix() / (_ALERTS if args.alerts else _DASHBOARD)).read_text(encoding="utf-8"),
            end="",
        )
    elif args.listen is not None and out.as_json:
        raise InputError("--listen serves Prometheus's own formats; leave out --json")
    elif args.listen is not None:
        _serve(*address(args.listen))
    else:
        with Instance() as instance:
            families = _read(instance, instance.scheduler("activity"))
        if out.as_json:
            samples = [sample for family in families for sample in family.samples]
            out.json([{"name": s.name, "labels": s.labels, "value": s.value} for s in samples])
        else:
            sys.stdout.buffer.write(generate_latest(Reading(families)))


def _read(instance: Instance, activity: Json) -> list[Metric]:
    return [
        *metric_families.read(census.take(instance), activity),
        *metric_families.failures(instance.scheduler("offenders")),
        *metric_families.quotas(instance.scheduler("quotas"), activity["stats"] is not None),
    ]


def address(text: str) -> tuple[str, int]:
    """The host and port that `--listen` names. Without a host it is loopback."""
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"//{text}" if ":" in text else f"//:{text}")
        if parts.port is not None and parts.username is None and not any(parts[2:]):
            host = parts.hostname or _LOOPBACK
            return host.encode("idna").decode(), parts.port
    raise InputError(
        f"--listen takes PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535, not {quote(text)}"
    )


def _serve(host: str, port: int) -> None:
    registry, watcher = CollectorRegistry(), _Watcher()
    registry.register(watcher)
    try:
        server, thread = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    name = f"[{host}]" if ":" in host else host
    print(f"serving http://{name}:{server.server_port}/metrics", flush=True)
    watcher.collect()
    thread.join()


class Reading(Collector):
    """The metrics of one moment, in the form that prometheus_client collects."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        """Return every metric of the reading."""
        return self._families


class _Watcher(Collector):
    """Reads the instance when it is scraped. It outlives the scheduler, and the broker too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # each scrape has a thread, and the connection takes one
        self._connection = contextlib.ExitStack()
        self._instance: Instance | None = None
        self._reading: list[Metric] = []
        self._stale_at = 0.0
        self._said = ""  # the last trouble, so that it is logged once

    def collect(self) -> Iterable[Metric]:
        """Read the metrics now. If that fails, say only that the scheduler is not up."""
        with self._lock:
            if time.monotonic() >= self._stale_at:
                try:
                    self._reading = self._read()
                except (InputError, OSError) as error:
                    self._reading, self._instance = [metric_families.up(False)], None
                    self._connection.close()
                    self._say(getattr(error, "strerror", None) or str(error))
                self._stale_at = time.monotonic() + _FRESH
            return self._reading

    def _read(self) -> list[Metric]:
        if self._instance is None:
            self._instance = self._connection.enter_context(Instance())
            self._instance.patience = _PATIENCE
        activity = self._instance.scheduler("activity")
        exposed = activity["private"] and activity["stats"]
        warning = "Flux is in private mode, but whoever reaches this port sees the totals of jobs"
        self._say(warning if exposed else "")
        return _read(self._instance, activity)

    def _say(self, trouble: str) -> None:
        if trouble and trouble != self._said:
            print(f"flux-topo: {printable(trouble)}", file=sys.stderr, flush=True)
        self._said = trouble
