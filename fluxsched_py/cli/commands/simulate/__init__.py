"""The parts of `flux topo simulate`."""
