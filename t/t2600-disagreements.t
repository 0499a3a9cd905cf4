#!/bin/sh
test_description='where R, a file, a broker and a grant disagree, only that part is lost'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"
unset CUDA_VISIBLE_DEVICES

EACH="devices --topo-bind -g1"
ALL="3:CUDA=0;1:CUDA=1;7:CUDA=2;5:CUDA=3"
PROBLEMS='flux topo status --json | jq -r .problems[].text'
SIMPLE=--conf=modules.alternatives.sched=sched-simple

# r_with CORES GPUS: write r.toml, for one node with these.
r_with() {
	printf '[resource]\nnoverify = true\n[[resource.config]]\nhosts = "%s"\ncores = "%s"\ngpus = "%s"\n' \
		"$(hostname)" "$1" "$2" >r.toml
}

file_of() {
	printf '[[sched-topo.topology]]\npath = "%s"\n' "$(xml_of "$1")" >file.toml
}

cat >site.toml <<'EOF'
[[sched-topo.resources]]
type = "fpga"
hosts = "n0"
items = ["zero"]
[[sched-topo.resources]]
type = "fpga"
hosts = "n1"
items = ["one"]
[[sched-topo.pools]]
type = "license"
count = 9
[resource]
noverify = true
[[resource.config]]
hosts = "n[0-1]"
cores = "0-63"
gpus = "0-3"
EOF
SITE="-s2 --test-hosts=n[0-1] --conf=site.toml"
cat >grants.sh <<'EOF'
run() { flux run -o cpu-affinity=off "$@" 2>&1 | grep -o -e '^[a-z0-9]*$' -e unsatisfiable; }
run --topo-gres=license:2 printenv FLUX_TOPO_LICENSE
run --topo-gres=license:3 true
run --topo-gres=fpga printenv FLUX_TOPO_FPGA
run -n2 --topo-gres=fpga true
EOF
KEPT="2|unsatisfiable|one|unsatisfiable"
GRANT="-N1 --requires=rank:1 --topo-gres=fpga,license:2"

test_expect_success 'GPUs that are only on the bus are placed, also after a reload and in a child' '
	pose_as_edited "$BUS_ONLY" && r_with 0-63 0-3 &&
	prints "$ALL|$ALL|$ALL" within --conf=r.toml "$EACH -n4; $PROBLEMS
		flux module reload sched-topo; $EACH -n4; child -N1 \"$EACH -n4\""
'
test_expect_success 'doctor does not say that Flux sees them' '
	within --conf=r.toml "flux topo doctor" >out &&
	grep "warning  *GPUs .*Flux cannot see the GPU at" out && ! grep "sees every" out
'
test_expect_success 'they are placed in the child of a stock scheduler too' '
	prints "$ALL" within --conf=r.toml $SIMPLE "child \"-N1 $OURS\" \"$EACH -n4\""
'
test_expect_success 'GPUs that are nowhere to be found lose their place, and the NUMA nodes stay' '
	r_with 0-63 0-6 &&
	within --conf=r.toml "devices -g7 -c8; $PROBLEMS
		flux run -c9 --topo-locality=numa true 2>&1 | grep -o unsatisfiable" >out &&
	grep "^[0-7]:CUDA=0,1,2,3,4,5,6|R has GPUs 0-6 .*its GPUs get no place|unsatisfiable$" out
'
test_expect_success 'a strict job keeps off a node of unknown topology, unless no node has one' '
	pose_as gpu4 && cp "$(xml_of 1x1x4)" 0.xml && cp "$(xml_of gpu4)" 1.xml && cat >broker.sh <<-\EOF &&
	#!/bin/sh
	FLUX_HWLOC_XMLFILE=$PWD/$PMI_RANK.xml exec "$@"
	EOF
	chmod +x broker.sh && cat >strict.sh <<-\EOF &&
	strict() { flux run -o cpu-affinity=off --topo-locality=numa "$@" flux getattr rank 2>&1; }
	strict -c8; strict -c9 --requires=rank:0 | grep -o -e "^0$" -e "topology is unknown"
	EOF
	prints "1|topology is unknown|1|topology is unknown" within $SITE --wrap=./broker.sh \
		". ./strict.sh; flux module reload sched-topo; . ./strict.sh" &&
	cp 0.xml 1.xml && within $SITE --wrap=./broker.sh ". ./strict.sh" >out && grep -x "[01]|0" out
'
test_expect_success 'a strict job with a GPU also keeps off a node whose GPUs have no place' '
	sed -e "$BUS_ONLY" -e s/10de:/1234:/ "$(xml_of gpu4)" >0.xml && cp "$(xml_of gpu4)" 1.xml &&
	prints "1|topology is unknown|0" within $SITE --wrap=./broker.sh "set +e; . ./strict.sh >/dev/null; set -e
		strict -g1; strict -g1 --requires=rank:0 | grep -o \"topology is unknown\"
		strict --requires=rank:0"
'

test_expect_success 'a file is corrected for a broker that is kept off some cores' '
	file_of gpu4 && whole=$(xml_of gpu4) &&
	lstopo-no-graphics -i "$whole" --restrict $(hwloc-calc -i "$whole" all ~core:0-9) --of xml seen.xml &&
	export FLUX_HWLOC_XMLFILE="$PWD/seen.xml" && pair="24-25,88-89 0;10-11,74-75 1" &&
	prints "$pair|$pair|10-11,24-25,74-75,88-89" within --conf=file.toml "
		near() { tasks -n2 -c2 -g1 --topo-near=mlx5_0 \$BIND; }
		near; flux module reload sched-topo; near; $PROBLEMS
		sed -n \"s/.*affinity: cpus: //p\" stderr"
'
test_expect_success 'a file of a smaller machine is reported, and the broker is believed' '
	pose_as gpu4 && file_of 1x1x4 &&
	prints "$ALL|the configured file lacks cores that the broker has; it is ignored" \
		within --conf=file.toml "$EACH -n4; $PROBLEMS"
'
test_expect_success 'so is a broker that has fewer cores than R and the file' '
	pose_as 1x1x4 && file_of gpu4 && r_with 0-63 0-3 &&
	within --conf=file.toml --conf=r.toml "$EACH -n4; $PROBLEMS" >out &&
	grep "^$ALL|the broker sees 4 cores" out
'

test_expect_success 'a child that discovers another R keeps its items and pools, through a reload' '
	pose_as gpu4 &&
	prints "$KEPT|$KEPT|8" within $SITE "child \"$GRANT --conf=resource.rediscover=true
		--env=FLUX_HWLOC_XMLFILE=$(xml_of gpu8)\" \". ./grants.sh; flux module reload sched-topo
		. ./grants.sh; flux resource list -s free -no {ngpus}\""
'
test_expect_success 'with two brokers on a node, its items are there once' '
	prints "$KEPT" within $SITE "child \"$GRANT -o per-resource.count=2\" \". ./grants.sh\""
'
test_expect_success 'a child whose brokers are reordered finds its nodes by host' '
	cat >hosts.sh <<-\EOF &&
	for rank in 0 1; do
		flux run -o cpu-affinity=off --requires=rank:$rank --topo-gres=fpga \
			sh -c "echo \$(flux getattr hostname) \$FLUX_TOPO_FPGA"
	done
	EOF
	prints "n1 one|n0 zero" within $SITE "child \"-N2 --topo-gres=fpga -o taskmap.scheme=manual -o taskmap.value=1;0
		--conf=resource.noverify=true --broker-opts=-Shostname={{node.name}}\" \". ./hosts.sh\""
'
test_expect_success 'a child whose GPUs were renumbered from 0 still opens the right ones' '
	r_with 0-1 0-1 &&
	prints "7:CUDA=2;5:CUDA=3" within \
		"child \"-n2 -g1 --topo-near=mlx5_1 --conf=r.toml\" \"$EACH -n2\"" &&
	prints "7:CUDA=0;5:CUDA=1" within --conf=exec.sdexec-constrain-resources=true \
		"child \"-n2 -g1 --topo-near=mlx5_1 --conf=r.toml\" \"$EACH -n2\""
'
test_done
