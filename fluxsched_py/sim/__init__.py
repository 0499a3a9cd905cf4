"""The driver that replays a workload through the engine on a virtual clock."""
