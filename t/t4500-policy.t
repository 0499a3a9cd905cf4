#!/bin/sh
test_description='policy for each queue, what a GPU comes with, and failing GPUs'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"

# gpu8 has 24 cores and 4 GPUs on each of two sockets, and core n has CPU n+48 too. Here its
# GPUs have UUIDs that end in their ids, and n2 has only the first GPU of each socket.
pose_as gpu8
export FLUX_HWLOC_XMLFILE="$T/test-results/t4500-uuids.xml"
test -n "$TEST_UNDER_FLUX_ACTIVE" || sed -E \
	's|name="cuda([0-9])"[^>]*>|&<info name="NVIDIAUUID" value="GPU-5d1c0a4e-77b2-4c1f-9e30-00000000000\1"/>|' \
	"$(xml_of gpu8)" >"$FLUX_HWLOC_XMLFILE"
test_under_flux 3 full --test-hosts=n[0-2] --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "n[0-1]", "cores": "0-47", "gpus": "0-7"}, {"hosts": "n2", "cores": "0-47", "gpus": "0,4"}]'

UUID=GPU-5d1c0a4e-77b2-4c1f-9e30-00000000000
WHOLE="core[0-47],gpu[0-7]"

cat >site.toml <<'EOF'
policy.jobspec.defaults.system.queue = "debug"
[queues.batch]
[queues.debug]
[sched-topo.queues.batch]
exclusive = true
[sched-topo.queues.debug]
min-cores-per-gpu = "fair"
max-cores-per-gpu = 24
mem-per-core = "1G"
EOF

# got OPTION...: print what a job gets, and end it.
got() {
	job=$(held "$@") && where $job && end $job
}

drained() {
	topo_status '[.drained[] | "\(.host)/\(.name)"] | sort | join(" ")'
}

test_expect_success 'set up the queues' '
	configure <site.toml && flux queue start --all
'
test_expect_success 'in an exclusive queue any job gets whole nodes' '
	prints "rank0/$WHOLE" got -q batch -n1 --requires=rank:0 &&
	prints "rank[0-1]/$WHOLE" got -q batch -n49 --requires=rank:0-1 &&
	prints "1 Nodes, 48 Cores, 8 GPUs" child "-q batch -n1 -g3" "flux resource info"
'
# Flux has virtual queues only after 0.88.
{ cat site.toml; printf '[queues.long]\nparent = "batch"\n'; } | configure 2>/dev/null &&
	test_set_prereq VIRTUAL_QUEUES
test_expect_success VIRTUAL_QUEUES 'a virtual queue follows its parent' '
	prints "rank0/$WHOLE" got -q long -n1 -g1 --requires=rank:0
'
test_expect_success 'tasks are spread evenly over whole nodes, each beside its GPUs' '
	prints "0-23,48-71 0,1,2,3;24-47,72-95 4,5,6,7;0-95 0,1,2,3,4,5,6,7" \
		tasks -q batch -n3 -c20 --requires=rank:0-1 $BIND
'
test_expect_success 'no node gets more tasks than it has GPUs' '
	flux run -q batch -n10 -g1 --requires=rank:1-2 -o gpu-affinity=per-task \
		sh -c "echo \$(flux getattr rank):\$CUDA_VISIBLE_DEVICES" >out &&
	prints "1:0 1:1 1:2 1:3 1:4 1:5 1:6 1:7 2:0 2:4" sh -c "sort out | xargs"
'
test_expect_success 'a GPU comes with its own cores, by the type of node, and tasks are bound there' '
	prints "0-5,48-53 0" tasks -n1 -g1 --requires=rank:0 $DRY,per-task &&
	prints "0-23,48-71 0;24-47,72-95 4" tasks -n2 -g1 --requires=rank:2 $BIND &&
	flux run -N3 -n6 -g1 sh -c "flux getattr rank" >out && prints "0 0 1 1 2 2" sh -c "sort out | xargs"
'
test_expect_success 'such jobs fill both types, and keep what they have over a reload' '
	jobs=$(hold --cc=1-18 -n1 -g1) && for job in $jobs; do starts $job || return 1; done &&
	flux module reload sched-topo && extra=$(hold -n1) &&
	eventually "too few resources: cores" reason $extra &&
	prints "0 Nodes, 0 Cores, 0 GPUs" flux resource info -s free && end_all
'
test_expect_success 'a partial allocation has the memory that it was charged, and no more' '
	prints "4096M|unsatisfiable" child "-n1 -g1 --requires=rank:0" "
		flux run -o cpu-affinity=off --topo-mem=4G printenv FLUX_TOPO_MEM
		flux run --topo-mem=7G true 2>&1 | grep -o unsatisfiable"
'
test_expect_success 'a refusal names the key' '
	refused "max-cores-per-gpu = 24" flux run -n1 -c25 -g1 true &&
	sed "s/\"1G\"/\"20G\"/" site.toml | configure &&
	refused "mem-per-core = 20G" flux run -n1 -c40 true && flux run -n1 -c40 --topo-mem=1G $DRY true &&
	{ cat site.toml; printf "[sched-topo]\ncores-per-gpu = 2\n"; } | configure &&
	refused "cores-per-gpu = 2 keeps" flux run -n1 -c45 true && configure <site.toml
'
test_expect_success 'what options and keys add counts against the limits, also after an update' '
	sed "s/^.queues.batch.$/&\npolicy.limits.job-size.max.ngpus = 2/" site.toml | configure &&
	refused "8 GPUs.*ngpus = 2 for queue .batch.: exclusive" flux run -q batch --requires=rank:0 true &&
	prints "rank2/core[0-47],gpu[0,4]" got -q batch -n1 &&
	job=$(hold --urgency=0 -n3 -S topo.gpu-share=1) &&
	refused "ngpus = 2 for queue" flux update $job queue=batch && end $job && configure <site.toml
'
test_expect_success 'a pending job that moves to another queue has its rules' '
	held -N3 -n3 && job=$(hold -q batch -n1 -g1) &&
	eventually "fragmentation: enough is free, but scattered over nodes" reason $job &&
	flux update $job queue=debug && starts $job && where $job >out &&
	grep -xE "rank[0-2]/core\[[0-9]+-[0-9]+\],gpu[0-7]" out && end $job
'
test_expect_success 'and so does one whose queue is changed' '
	job=$(hold -q batch -n1 --requires=rank:0) && eventually "too few resources: nodes" reason $job &&
	sed "s/exclusive = true/exclusive = false/" site.toml | configure && starts $job &&
	configure <site.toml && end_all
'
test_expect_success 'memory that was only charged does not stand in the way of a switch' '
	held -n1 && flux topo switch --dry-run sched-simple &&
	held -n1 --topo-mem=1G && refused "hold memory" flux topo switch --dry-run sched-simple && end_all
'
test_expect_success 'doctor reports a table for a queue that does not exist' '
	flux topo doctor >out && ! grep "^warning *queues" out &&
	{ cat site.toml; printf "[sched-topo.queues.btach]\nexclusive = true\n"; } >typo.toml &&
	flux topo doctor --config typo.toml | grep "btach.*did you mean .batch" &&
	configure <typo.toml && flux topo doctor | grep "btach.*did you mean .batch" && configure <site.toml
'
test_expect_success 'GPUs are drained by idset or PCI address, on all of the hosts or on none' '
	address=$(sed -n "/PCIDev/h; /name=\"cuda5\"/{g; s/.*pci_busid=\"\([^.]*\).*/\1/p}" "$FLUX_HWLOC_XMLFILE") &&
	flux topo drain n0 gpu:0-2 && flux topo drain n1 "PCI:$address" Xid 79 &&
	refused "n2: no device at $address" flux topo drain n[0-2] "$address" &&
	flux module reload sched-topo && prints "n0/0 n0/1 n0/2 n1/5" drained
'
test_expect_success 'or by UUID' '
	eventually "" topo_status .undiscovered &&
	flux topo drain n2 ${UUID}4 && prints "n0/0 n0/1 n0/2 n1/5 n2/4" drained &&
	flux topo undrain n2 ${UUID}4 &&
	refused "n0: no GPU is known to have the UUID" flux topo drain n0 ${UUID}9
'
test_expect_success 'doctor names them' '
	flux topo doctor >out && grep "n1: gpu:5 is drained: Xid 79" out && grep "undrain n1 gpu:5" out
'
test_expect_success 'why names those that a job could use' '
	job=$(hold -n8 -g1 --requires=rank:1) && flux topo why $job >out && cat out &&
	grep "drained.*gpu:5 on n1" out && ! grep n0 out
'
test_expect_success 'any form undrains them' '
	flux topo undrain n1 gpu:5 && starts $job && end $job &&
	flux topo undrain n0 0-2 && prints "" drained && no_errors_logged
'
test_done
