# Run with sh -e in an instance of 120 nodes, n[0-119]: task maps near the limit of PMI.

# wire FILE: use the network on standard input.
wire() {
	cat >"$1"
	flux config get | jq --arg path "$PWD/$1" '.["sched-topo"].network = [{$path}]' |
		flux config load
}

# mapping NODES: what PMI tells a job on the first so many nodes, which must print nothing else.
mapping() {
	flux run -o cpu-affinity=off -N"$1" --requires=rank:0-$(($1 - 1)) \
		flux pmi get PMI_process_mapping >mapping.out 2>&1
	sed "s/^0: //" mapping.out
}

# Each node is a block of the map: 109 take 988 characters, and 110 would take 998.
wire leaves.conf <<EOF
SwitchName=top Switches=even,odd
SwitchName=even Nodes=n[$(seq -s, 0 2 119)]
SwitchName=odd Nodes=n[$(seq -s, 1 2 119)]
EOF
blocks=$({ seq 0 2 108 && seq 1 2 108; } | sed "s/.*/(&,1,1)/" | paste -sd,)
test "$(mapping 109)" = "(vector,$blocks)"
test "$(mapping 120)" = "(vector,(0,120,1))"
flux topo job "$(flux job last)" | grep "^note .*too long for PMI"
flux run -o cpu-affinity=off -o pmi=off -N120 true
test "$(flux job taskmap --nodeid=60 "$(flux job last)")" = 1

# The spines alternate, and all leaves but one have a single node.
wire spines.conf <<EOF
SwitchName=top Switches=even,odd
SwitchName=even Switches=pair,l[$(seq -s, 4 2 119)]
SwitchName=odd Switches=l[$(seq -s, 1 2 119)]
SwitchName=pair Nodes=n[0,2]
$({ echo 1 && seq 3 119; } | sed "s/.*/SwitchName=l& Nodes=n&/")
EOF
test "$(mapping 120)" = "(vector,(0,1,1),(2,1,1),(1,1,1),(3,117,1))"
