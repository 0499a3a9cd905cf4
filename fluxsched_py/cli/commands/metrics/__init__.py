"""The parts of `flux topo metrics`."""
