#!/bin/sh
test_description='what the job shell makes of a placement'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"
pose_as gpu4
test_under_flux 2

test_expect_success 'per-task affinity pairs cores with GPUs' '
	prints "24-25,88-89 0;8-9,72-73 1;56-57,120-121 2;40-41,104-105 3" \
		tasks -N1 -n4 -c2 -g1 $DRY,per-task -o gpu-affinity=per-task
'
test_expect_success 'when all GPUs are seen, task i is beside GPU i' '
	prints "24,88 0,1;8,72 0,1" tasks -n2 -g1 $DRY,per-task
'
test_expect_success '--topo-bind asks for both' '
	prints "24,88 0;8,72 1" tasks -n2 -g1 $DRY --topo-bind
'
test_expect_success 'a job that asks for nothing is not bound by task' '
	prints "" tasks -n2 -g1 $DRY && grep "cpus: 8,24,72,88" stderr &&
	test $(grep -c "gpus=0,1" stdout) = 2
'
test_expect_success 'the map or the off of a user wins' '
	prints "5 0;6 1" tasks -n2 -g1 -o "cpu-affinity=dry-run,map:5;6" --topo-bind &&
	prints "24,88 1;8,72 0" tasks -n2 -g1 $DRY -o "gpu-affinity=map:1;0" --topo-bind &&
	prints "24,88 90;8,72 91" tasks -n2 -g1 $DRY --env="CUDA_VISIBLE_DEVICES=9{{task.id}}" --topo-bind &&
	prints "" tasks -n2 -g1 -o cpu-affinity=off -o gpu-affinity=off --topo-bind &&
	! grep "cpus:" stderr && ! grep "gpus=[0-9]" stdout
'
test_expect_success 'uneven task counts and task maps give every task one slot' '
	for map in block cyclic "manual:[[0,1,1,1],[1,1,2,1]]"; do
		flux run -N2 -n3 -c2 -g1 $DRY --topo-bind --taskmap=$map sh -c \
			"echo \$FLUX_TASK_LOCAL_ID \$CUDA_VISIBLE_DEVICES \$FLUX_TOPO_CPUS" | sort >out &&
		printf "%s\n" "0 0 24-25,88-89" "0 1 8-9,72-73" "1 1 8-9,72-73" >expected &&
		test_cmp expected out || return
	done
'
test_expect_success 'a task is told its place' '
	prints "8-9,72-73 1 1 mlx5_0" flux run $DRY -c2 -g1 \
		sh -c "echo \$FLUX_TOPO_CPUS \$FLUX_TOPO_NUMA \$FLUX_TOPO_GPUS \$FLUX_TOPO_NIC"
'
test_expect_success '--topo-near draws cores to a device' '
	prints 5 flux run $DRY --topo-near=mlx5_1 printenv FLUX_TOPO_NUMA
'
test_expect_success 'the NIC is named to libraries only if the site says so, and never over the user' '
	flux run $DRY -g1 env >env && ! grep -E "^(UCX|NCCL|FI)_" env &&
	printf "[sched-topo]\nnic-env = true\n" | configure &&
	prints "mine =mlx5_0 mlx5_0" flux run $DRY -g1 --env=UCX_NET_DEVICES=mine \
		sh -c "echo \$UCX_NET_DEVICES \$NCCL_IB_HCA \$FI_VERBS_DEVICE_NAME"
'
test_expect_success 'a job that a task submits does not inherit the NIC of that task' '
	prints "mlx5_1:1" flux run $DRY --topo-near=mlx5_0 \
		flux run $DRY --topo-near=mlx5_1 printenv UCX_NET_DEVICES
'
test_expect_success 'a site can make binding the default, and a job can decline' '
	printf "[sched-topo]\nbind = true\nreserve-cores = \"24\"\n" | configure &&
	prints "25,89 0;8,72 1;56,120 2;40,104 3" tasks -n4 -g1 $DRY &&
	prints "" tasks -n2 -g1 $DRY --topo-no-bind
'
test_expect_success 'a core list too long for Flux is bound in full' '
	pose_as numa64 &&
	flux start $OURS sh -c "
		flux run $DRY -c64 --topo-locality=spread printenv FLUX_TOPO_CPUS" >planned 2>stderr &&
	test $(wc -c <planned) -gt 128 && grep "task 0: cpus: $(cat planned)$" stderr
'
test_expect_success 'on this host, /proc shows the planned CPUs and memory policy' '
	unset FLUX_HWLOC_XMLFILE FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM &&
	cat >task.sh <<-\EOF &&
	set -e
	grep -x "Cpus_allowed_list:.$FLUX_TOPO_CPUS" /proc/self/status
	grep -q " bind:$FLUX_TOPO_NUMA " /proc/self/numa_maps
	EOF
	cores=$(flux start flux resource list -s free -no {ncores}) &&
	flux start $OURS flux run -n$cores --topo-bind --topo-membind sh task.sh >out &&
	test $(sort -u out | wc -l) = $cores &&
	test_must_fail flux start $OURS flux run --topo-bind sh task.sh
'
test_done
