"""The parts of `flux topo plan`."""
