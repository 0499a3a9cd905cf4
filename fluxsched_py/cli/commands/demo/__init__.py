"""The parts of `flux topo demo`."""
