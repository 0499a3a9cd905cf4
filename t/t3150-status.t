#!/bin/sh
test_description='flux topo status by queue, switch and node, and its picture'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 4 full --test-hosts='node[0-3]' --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-3]", "cores": "0-63", "gpus": "0-3"}, {"hosts": "node3", "properties": ["debug"]}]'

rows() {
	by=$1
	shift
	flux topo status --by "$by" -no "$@" | paste -sd,
}

site() {
	configure <<-EOF
	$1
	[policy.jobspec.defaults.system]
	queue = "batch"
	[queues]
	batch = {requires = ["^debug"]}
	debug = {requires = ["debug"]}
	[[sched-topo.network]]
	path = "$PWD/topology.conf"
	EOF
}

test_expect_success 'with no queues and no network' '
	id=$(held -N1) && eventually "(no queue) 1 4 3" rows queue "{queue} {running} {nodes} {idle}" &&
	refused "no network is described" flux topo status --by switch &&
	refused "did you mean .queue" flux topo status --by queues &&
	flux topo status --svg plain.svg && grep -F "node[0-3]" plain.svg && end $id
'
test_expect_success 'set up a site with a stranded GPU, a drained one and a node that is down' '
	cat >topology.conf <<-EOF &&
	SwitchName=<i>&odd Nodes=node[1,3]
	SwitchName=even Nodes=node[0,2]
	SwitchName=top Switches=<i>&odd,even
	EOF
	site && flux queue start --all && flux resource drain 2 && flux topo drain node3 gpu:1 ECC &&
	held -c8 --topo-near=cuda0 --requires=rank:1 && held -N1 --requires=rank:0 && hold -N2
'
test_expect_success 'the nodes with stranded GPUs are named' '
	flux topo status >out && grep -A2 ^Stranded out | grep "1  node1$" &&
	prints node1 topo_status ".groups[0].stranded_hosts"
'
test_expect_success 'by queue, as Flux counts nodes and jobs' '
	eventually "batch node[0-2] 2 1 4,debug node3 0 0 3" \
		rows queue "{queue} {hosts} {running} {pending} {free_gpus}"
'
test_expect_success 'by switch, and by another level' '
	prints "<i>&odd node[1,3] 2 node1,even node[0,2] 1 " \
		rows switch "{switch} {hosts} {up} {stranded_hosts}" &&
	prints "top 7/16" rows spine "{switch} {gpus}"
'
test_expect_success 'by node' '
	prints "node0 full batch 0,node1 partial batch 1,node2 down batch 0,node3 idle debug 0" \
		rows node "{host} {state} {queue} {stranded}" &&
	flux topo status --by node --json |
		jq -e ".rows[1].cores.free == 56 and .rows[0].switch == \"even\" and .groups and .drained"
'
test_expect_success 'the picture has every node, and names stay text' '
	flux topo status --svg cluster.svg >out && grep ^HOSTS out &&
	python3 "$T/scripts/svg_text.py" cluster.svg >said &&
	grep -x "<i>&odd" said && grep "^node1: stranded" said && grep "^node2: down" said &&
	grep "^node3: drained device" said &&
	refused "nowhere/a.svg: No such" flux topo status --svg nowhere/a.svg
'
test_expect_success 'in private mode a guest sees the nodes, but no counts of jobs' '
	prints "2,0" as_guest rows queue "{running}" && site "access.private-mode = true" &&
	prints "batch  2,debug  1" as_guest rows queue "{queue} {running}{pending} {up}" &&
	prints "2,0" rows queue "{running}"
'
test_expect_success 'a nested instance shows its own part' '
	end_all && flux alloc -q debug -n1 -c4 -g1 -o cpu-affinity=off \
		flux topo status --by node -no "{cores} {gpus} {state}" </dev/null >out &&
	grep "^4/4 1/1 idle" out
'
test_expect_success 'nothing went wrong' 'no_errors_logged'
test_done
