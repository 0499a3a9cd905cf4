#!/bin/sh
test_description='every option, field and JSON key of the last release still works'
. "$(dirname "$0")/lib.sh"

cat >topology.conf <<END
SwitchName=left Nodes=node[0-1]
SwitchName=right Nodes=node[2-3]
SwitchName=top Switches=left,right
END
cat "$ROOT/etc/fluxsched/example-site.toml" - >instance.toml <<END

[[sched-topo.network]]
path = "$PWD/topology.conf"
END

# At a release, write released-interface.txt anew: run this with no file for interface.py.
test_expect_success 'nothing is lost' '
	flux-topo demo --shell -N4 --config instance.toml \
		python3 "$T/scripts/interface.py" "$T/released-interface.txt"
'
test_done
