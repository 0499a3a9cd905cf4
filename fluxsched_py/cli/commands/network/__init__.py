"""The parts of `flux topo network`."""
