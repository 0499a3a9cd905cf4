"""The parts of `flux topo export`."""
