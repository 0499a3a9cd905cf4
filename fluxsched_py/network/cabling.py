"""Make a tree of a fabric's cables, and write it as topology.conf."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fluxsched_py.network import switches
from fluxsched_py.network.formats import names
from fluxsched_py.network.formats.ibnetdiscover import Cables
from fluxsched_py.network.layout import some_of
from fluxsched_py.network.levels import MAX_LEVELS
from rlite import hostlist
from rlite.errors import InputError, printable
from rlite.words import plural


class _Domain(NamedTuple):
    switches: list[str]  # none if it only joins domains that are cabled to each other
    members: list[str]  # hosts, or the names of the domains below


_Tier = dict[str, _Domain]


def conf(cables: Cables, wanted: Collection[str] | None) -> tuple[list[str], list[str]]:
    """The lines of a topology.conf for some cables, and notes.

    With `wanted`, other hosts are left out.
    """
    leaves_of: dict[str, set[str]] = {}
    hosts = _known_as({host for host, _ in cables.adapters.values() if host}, wanted)
    for host, switch in cables.adapters.values():
        if host and host in hosts:
            leaves_of.setdefault(hosts[host], set()).add(switch)
    if not leaves_of:
        raise InputError(
            f"none of its {len(cables.adapters)} adapters names "
            + ("a host" if wanted is None else "one of those hosts")
        )
    tiers = [_leaves(leaves_of)]
    seen = set().union(*leaves_of.values())
    while len(tiers[-1]) > 1 and len(tiers) < MAX_LEVELS - 1:
        tier = _parents(cables, tiers, seen)
        if not tier:
            break
        tiers.append(tier)
    tiers.append(_joints(cables, tiers))
    return list(_lines(cables, tiers)), list(_notes(cables, leaves_of, wanted))


def _known_as(described: set[str], wanted: Collection[str] | None) -> dict[str, str]:
    """For each name on the fabric that is kept, the host's name in the file.

    A host may call itself with or without its domain, even from one adapter to the next. The two
    are taken for one host, unless another domain has a host of that name too.
    """
    names = described if wanted is None else wanted
    in_full: dict[str, list[str]] = {}
    for name in names:
        if "." in name:
            in_full.setdefault(_short(name), []).append(name)
    domains = Counter(_short(name) for name in described if "." in name)
    found = {}
    for name in described:
        short = _short(name)
        if name in names and (wanted is not None or short not in names or domains[short] != 1):
            found[name] = name
        elif short in names and domains[short] == 1:
            found[name] = short
        elif name == short and len(in_full.get(short, ())) == 1:
            found[name] = in_full[short][0]
    return found


def _short(host: str) -> str:
    return host.partition(".")[0]


def _leaves(leaves_of: dict[str, set[str]]) -> _Tier:
    """Group hosts into leaf domains.

    On a rail fabric, hosts share a set of leaves, less any rails that they have lost. The commonest
    sets go first, so that one host with a stray cable joins no two leaves.
    """
    hosts_on: dict[frozenset[str], list[str]] = {}
    for host in sorted(leaves_of, key=names.natural):
        hosts_on.setdefault(frozenset(leaves_of[host]), []).append(host)
    domains: list[_Domain] = []
    owner: dict[str, int] = {}
    for leaves in sorted(hosts_on, key=lambda leaves: (-len(hosts_on[leaves]), -len(leaves))):
        taken = Counter(owner[leaf] for leaf in sorted(leaves) if leaf in owner)
        free = sorted(leaves - owner.keys())
        if len(free) > sum(taken.values()) or not taken:
            home = len(domains)
            domains.append(_Domain([], []))
        else:
            [(home, _)] = taken.most_common(1)
        domains[home].members.extend(hosts_on[leaves])
        if len(free) != sum(taken.values()):  # else they may as well be another domain's
            domains[home].switches.extend(free)
            owner.update(dict.fromkeys(free, home))
    return _named(0, domains)


def _parents(cables: Cables, tiers: list[_Tier], seen: set[str]) -> _Tier:
    """The switches one cable further from the hosts, of which equivalent ones are one domain."""
    below: dict[str, set[str]] = {}
    for name, domain in tiers[-1].items():
        for switch in domain.switches:
            for parent in cables.neighbours[switch] - seen:
                below.setdefault(parent, set()).add(name)
    seen.update(below)
    domains: dict[str, _Domain] = {}
    parent_of: dict[str, str] = {}
    for switch in sorted(below, key=lambda switch: (-len(below[switch]), switch)):
        home = switches.adopt(switch, below[switch], parent_of)
        domains.setdefault(home, _Domain([], [])).switches.append(switch)
    for child, parent in parent_of.items():
        domains[parent].members.append(child)
    return _named(len(tiers), domains.values())


def _joints(cables: Cables, tiers: list[_Tier]) -> _Tier:
    """A root for each set of top domains that can reach each other, as in a ring of leaves."""
    children = {child for tier in tiers[1:] for domain in tier.values() for child in domain.members}
    island_of: dict[str, str] = {}
    tops: dict[str, list[str]] = {}
    for tier in tiers:
        for name, domain in tier.items():
            if name not in children:
                reached = [domain.switches[0]]
                island = island_of.setdefault(reached[0], name)
                while reached:
                    further = [s for s in cables.neighbours[reached.pop()] if s not in island_of]
                    island_of.update(dict.fromkeys(further, island))
                    reached += further
                tops.setdefault(island, []).append(name)
    return _named(len(tiers), [_Domain([], joined) for joined in tops.values() if len(joined) > 1])


def _named(height: int, domains: Iterable[_Domain]) -> _Tier:
    level = switches.level_name(height)
    stem = f"{level}-" if level[-1].isdigit() else level
    tidy = [
        domain._replace(members=sorted(domain.members, key=names.natural)) for domain in domains
    ]
    tidy.sort(key=lambda domain: names.natural(domain.members[0]))
    return {f"{stem}{number}": domain for number, domain in enumerate(tidy)}


def _lines(cables: Cables, tiers: list[_Tier]) -> Iterator[str]:
    for height, tier in enumerate(tiers):
        for name, domain in tier.items():
            for guid in sorted(domain.switches, key=lambda guid: (cables.switches[guid], guid)):
                yield printable(f'# 0x{guid} "{cables.switches[guid]}"')
            if not domain.switches:
                yield "# No switch is above these, but cables join them."
            key = "Switches" if height else "Nodes"
            yield f"SwitchName={name} {key}={hostlist.compress(domain.members)}"


def _notes(
    cables: Cables, leaves_of: dict[str, set[str]], wanted: Collection[str] | None
) -> Iterator[str]:
    yield (
        f"switches: {len(cables.switches)}, adapter ports: {len(cables.adapters)}, "
        f"hosts: {len(leaves_of)}"
    )
    if nameless := [adapter for adapter in cables.adapters.values() if not adapter.host]:
        yield f"left out, for want of a host's name: {plural(len(nameless), 'adapter port')}"
    if railed := [host for host, leaves in leaves_of.items() if len(leaves) > 1]:
        number = plural(len(railed), "host")
        yield f"on several leaves, and grouped by their sets of leaves: {number}"
    if absent := sorted(
        (host for host in wanted or () if host not in leaves_of), key=names.natural
    ):
        yield f"not on the fabric: {plural(len(absent), 'host')}: {some_of(absent)}"
    if cables.damaged:
        number = plural(len(cables.damaged), "line")
        yield f"not understood: {number}, from line {cables.damaged[0]}"
