"""The parts of `flux topo doctor`."""
