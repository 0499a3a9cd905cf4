"""The parts of `flux topo switch`."""
