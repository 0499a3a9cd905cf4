# Run with sh -e in an instance of 94 nodes, n[0-93]: task maps near the limit of PMI.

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

# Each node is a block of the map: 92 take 1,023 characters.
wire leaves.conf <<EOF
SwitchName=top Switches=even,odd
SwitchName=even Nodes=n[$(seq -s, 0 2 93)]
SwitchName=odd Nodes=n[$(seq -s, 1 2 93)]
EOF
blocks=$({ seq 0 2 91 && seq 1 2 91; } | sed "s/.*/(&,1,1)/" | paste -sd,)
test "$(mapping 92)" = "(vector,$blocks)"
test "$(mapping 93)" = "(vector,(0,93,1))"
flux topo job "$(flux job last)" | grep "^note .*too long for PMI"
flux run -o cpu-affinity=off -o pmi=off -N94 true
test "$(flux job taskmap --nodeid=47 "$(flux job last)")" = 1

# The spines alternate, and all leaves but one have a single node.
wire spines.conf <<EOF
SwitchName=top Switches=even,odd
SwitchName=even Switches=pair,l[$(seq -s, 4 2 93)]
SwitchName=odd Switches=l[$(seq -s, 1 2 93)]
SwitchName=pair Nodes=n[0,2]
$({ echo 1 && seq 3 93; } | sed "s/.*/SwitchName=l& Nodes=n&/")
EOF
test "$(mapping 94)" = "(vector,(0,1,1),(2,1,1),(1,1,1),(3,91,1))"
