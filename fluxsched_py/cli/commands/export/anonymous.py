"""Take the names of people, quotas, jobs, hosts, switches and reservations out of an export."""

from __future__ import annotations

from collections import defaultdict

from fluxsched_py.config.quotas import DEFAULT
from fluxsched_py.values import Json
from rlite import hostlist, idset


class Aliases:
    """Replaces each name by its kind and a number, in the order in which names are met."""

    def __init__(self, hosts: dict[int, str]) -> None:
        self._of_kind: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._ranks_of_host: defaultdict[str, list[int]] = defaultdict(list)
        for rank, host in hosts.items():
            self._ranks_of_host[host].append(rank)

    def of(self, kind: str, name: str) -> str:
        """The alias of one name, such as user3."""
        known = self._of_kind[kind]
        return known.setdefault(name, f"{kind}{len(known) + 1}")

    def hosts(self, text: str) -> str:
        """A hostlist with each host named by its rank.

        A host that the instance lacks still matches nothing.
        """
        ranks = [r for host in hostlist.expand(text) for r in self._ranks_of_host.get(host, ())]
        return _named(ranks) or "absent"

    def site(self, site: Json) -> Json:
        """All the keys of a workload but its jobs, with aliases for their names."""
        found = {key: value for key, value in site.items() if key != "began"}
        found["cluster"] = [
            {**group, "hosts": _named(idset.members(idset.decode(group["ranks"])))}
            for group in site["cluster"]
        ]
        if "network" in site:
            levels = site["network"]["levels"]
            groups = [
                {
                    **group,
                    "path": [n and self.of(f"{k}-", n) for k, n in zip(levels, group["path"])],
                }
                for group in site["network"]["groups"]
            ]
            found["network"] = {"levels": levels, "groups": groups}
        found["owner"] = self.of("user", site["owner"])
        if "reservations" in site:
            found["reservations"] = [self._reservation(entry) for entry in site["reservations"]]
        if "resources" in site.get("config", {}):
            declared = [
                {**entry, "hosts": self.hosts(entry["hosts"])} if "hosts" in entry else entry
                for entry in site["config"]["resources"]
            ]
            found["config"] = {**found["config"], "resources": declared}
        if "quotas" in site.get("config", {}):
            quotas = site["config"]["quotas"].items()
            renamed = {self._quota(name): self._with_people(quota) for name, quota in quotas}
            found["config"] = {**found["config"], "quotas": renamed}
        return found

    def job(self, entry: Json) -> Json:
        """An entry of a workload's `jobs`, with aliases for its names."""
        found = {**self._with_people(entry), "name": self.of("job", entry["name"])}
        found["user"] = self.of("user", entry["user"])
        if "bank" in entry:
            found["bank"] = self.of("bank", entry["bank"])
        if "constraints" in entry:
            found["constraints"] = self._constraint(entry["constraints"])
        if name := entry.get("topo", {}).get("reservation"):
            found["topo"] = {**found["topo"], "reservation": self.of("reservation", name)}
        if name := entry.get("topo", {}).get("quota"):
            found["topo"] = {**found["topo"], "quota": self._quota(str(name))}
        return found

    def _reservation(self, entry: Json) -> Json:
        return {**self._with_people(entry), "name": self.of("reservation", entry["name"])}

    def _quota(self, name: str) -> str:
        return name if name == DEFAULT else self.of("quota", name)

    def _with_people(self, entry: Json) -> Json:
        """An entry with aliases in its lists of users, groups and banks."""
        kinds = [kind for kind in ("user", "group", "bank") if f"{kind}s" in entry]
        lists = {f"{it}s": [self.of(it, str(name)) for name in entry[f"{it}s"]] for it in kinds}
        return {**entry, **lists}

    def _constraint(self, term: Json) -> Json:
        found = dict(term)
        for operator, operands in term.items():
            if operator == "hostlist":
                found[operator] = [self.hosts(text) for text in operands]
            elif operator in ("and", "or", "not"):
                found[operator] = [self._constraint(operand) for operand in operands]
        return found


def _named(ranks: list[int]) -> str:
    return hostlist.compress(f"node{rank}" for rank in ranks)
