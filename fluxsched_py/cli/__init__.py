"""The `flux topo` command."""
