#!/bin/sh
test_description='nested instances know exactly what they were granted'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 2

# On gpu4, GPUs 0 to 3 are on NUMA nodes 3, 1, 7 and 5, of 8 cores each. Core n has CPU n+64 too.
ALLOC="flux alloc -o cpu-affinity=off"
RUN="flux run -o cpu-affinity=off"

cat >where.sh <<'EOF'
flux run -o cpu-affinity=dry-run "$@" sh -c 'echo GPU $CUDA_VISIBLE_DEVICES' 2>shell.log
sed -n 's/.*task 0: cpus: //p' shell.log
flux topo job --json $(flux job last) | jq .nodes[0].cost.reach
EOF

inside() {
	"$@" </dev/null | tr -d "\r" | paste -sd" "
}

test_expect_success 'two levels down, on part of rank 1, a job gets the physical GPU and its cores' '
	held -n2 -c8 -g1 --requires=rank:1 &&
	prints "GPU 3 40-41,104-105 10" inside $ALLOC -n2 -c4 -g1 --requires=rank:1 \
		$ALLOC -n1 -c3 -g1 --topo-near=mlx5_1 sh where.sh -c2 -g1 &&
	end_all
'
test_expect_success 'a remote GPU is still there, at its true distance' '
	printf "[sched-topo]\nreserve-cores = \"1-63\"\n" | configure &&
	prints "GPU 0 0,64 12" inside $ALLOC -n1 -g1 sh where.sh -g1
'
test_expect_success 'a child of several nodes runs sched-topo, and reserves no cores again' '
	printf "[sched-topo]\nreserve-cores = 4\n" | configure &&
	prints "120 8" inside $ALLOC -N2 --conf=sched-topo.reserve-cores=4 \
		flux topo status -no "{total_cores} {total_gpus}"
'
test_expect_success 'a child is shown only its own cores' '
	$ALLOC -n1 -c4 -g1 flux topo show </dev/null >out &&
	grep ": 4 cores, 8 NUMA nodes, 1 GPU" out && test $(grep -c "no cores in this instance" out) = 7
'
test_expect_success 'a child has exactly its grant of items and pools, whatever its config says' '
	cat >site.toml <<-EOF &&
	[[sched-topo.resources]]
	type = "fpga"
	items = ["a", "b"]
	[[sched-topo.pools]]
	type = "license"
	count = 10
	EOF
	configure <site.toml && held --topo-gres=fpga --requires=rank:0 &&
	cat >child.sh <<-EOF &&
	$RUN --topo-gres=fpga printenv FLUX_TOPO_FPGA
	$RUN printenv FLUX_TOPO_FPGA || echo unset
	$RUN --topo-gres=fpga:2 true 2>&1 | grep -o unsatisfiable
	$RUN --topo-gres=license:3 printenv FLUX_TOPO_LICENSE
	$RUN --topo-gres=license:4 true 2>&1 | grep -o unsatisfiable
	EOF
	prints "b unset unsatisfiable 3 unsatisfiable" inside $ALLOC -n1 --conf=site.toml \
		--requires=rank:0 --topo-gres=fpga,license:3 sh child.sh &&
	$ALLOC -n1 --conf=site.toml $RUN --topo-gres=fpga true </dev/null 2>&1 | grep unsatisfiable &&
	end_all
'
test_expect_success 'a child has exactly its share of a GPU and of memory' '
	cat >child.sh <<-EOF &&
	$RUN -n2 --topo-gpu-share=1/4 --topo-mem=1G printenv CUDA_VISIBLE_DEVICES
	$RUN --topo-gpu-share=3/4 true 2>&1 | grep -o unsatisfiable
	$RUN --topo-mem=3G true 2>&1 | grep -o unsatisfiable
	EOF
	prints "1 1 unsatisfiable unsatisfiable" \
		inside $ALLOC -n1 -c2 --topo-gpu-share=1/2 --topo-mem=2G sh child.sh
'
test_expect_success 'flux batch and flux start as a job nest alike' '
	flux batch -o cpu-affinity=off -n1 -c4 -g1 --output=batch.out --wrap sh where.sh -g1 &&
	flux job status $(flux job last) && prints "GPU 1 8,72 10" inside cat batch.out &&
	prints "GPU 1 8,72 10" inside $RUN -c4 -g1 sh -c "exec flux start sh where.sh -g1"
'
test_expect_success 'a stock scheduler works on our R, and its jobs get no stale slots' '
	prints "1 unset" inside $ALLOC -n1 -c4 -g1 --conf=modules.alternatives.sched=sched-simple \
		$RUN -g1 sh -c "echo \$CUDA_VISIBLE_DEVICES \${FLUX_TOPO_CPUS-unset}"
'
with_fluxion
flux env sh -c 'IFS=:; for d in $FLUX_MODULE_PATH; do test -f "$d/sched-fluxion-qmanager.so" && exit; done' &&
	test_set_prereq FLUXION
test_expect_success FLUXION 'Fluxion works on our R' '
	prints 1 inside $ALLOC -n1 -c4 -g1 sh -c "flux modprobe remove sched feasibility &&
		flux module load sched-fluxion-resource && flux module load sched-fluxion-qmanager &&
		$RUN -g1 printenv CUDA_VISIBLE_DEVICES &&
		flux module remove sched-fluxion-qmanager && flux module remove sched-fluxion-resource"
'
test_done
