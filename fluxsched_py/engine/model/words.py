"""Put amounts and requests into words for messages."""

from __future__ import annotations

from fluxsched_py import values
from fluxsched_py.engine.model.request import NetworkRule, Request
from rlite.words import plural


def cores_and_gpus(cores: int, gpus: int) -> str:
    """Put numbers of cores and GPUs into words, such as "4 cores and 1 GPU"."""
    return plural(cores, "core") + (f" and {plural(gpus, 'GPU')}" if gpus else "")


def network_rule(rule: NetworkRule) -> str:
    """Put a network rule into words, such as "within one spine, in segments of 8"."""
    parts = []
    if rule.within:
        parts.append(f"within one {rule.within}")
    if rule.switches:
        parts.append(f"under at most {plural(rule.switches, 'leaf')}")
    if rule.segment:
        parts.append(f"in segments of {rule.segment}")
    return ", ".join(parts)


def needs(request: Request) -> str:
    """Put all that a job asks for into words."""
    shape = request.shape
    cores, gpus = shape.all_cores // shape.slots, shape.whole_gpus // shape.slots
    # A job for whole nodes names one core only because a jobspec must.
    just_nodes = request.nodes and shape.exclusive and shape.all_cores == 1
    each = [plural(gpus, "GPU")] * bool(gpus) if just_nodes else [cores_and_gpus(cores, gpus)]
    if shape.gpu_share:
        each.append(f"{values.format_share(shape.gpu_share)} GPU")
    if shape.memory:
        each.append(f"{values.format_size(shape.memory << 20)} of memory")
    each += [f"{want.amount} {want.type}" for want in shape.wants]
    text = ", ".join(each) if just_nodes else f"{plural(shape.slots, 'slot')} of {', '.join(each)}"
    if request.nodes:
        nodes = plural(request.needed, "whole node" if shape.exclusive else "node")
        text = f"{nodes}{', each' if request.needed > 1 else ''} with {text}" if text else nodes
    elif shape.exclusive:
        text = f"whole nodes for {text}"
    rules = [f"{amount} {kind}" for kind, amount in request.pools]
    if shape.locality:
        rules.append(f"locality {shape.locality}")
    if shape.max_distance:
        rules.append(f"distance at most {shape.max_distance}")
    if shape.near:
        rules.append(f"near {','.join(shape.near)}")
    if request.network.insists:
        rules.append(network_rule(request.network))
    return "; ".join([text, *rules])
