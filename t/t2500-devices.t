#!/bin/sh
test_description='a task is told the device that is beside it, by the name that its library knows'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"
unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES

EACH="devices --topo-bind -g1"
NICS='flux run $DRY -n4 -g1 sh -c "echo \$UCX_NET_DEVICES \$NCCL_IB_HCA \$FI_CXI_DEVICE_NAME" | sort -u'
CONTAINED=--conf=exec.sdexec-constrain-resources=true
LAST_TWO='/name="\(cuda\|opencl0d\)[01]"/,/<\/object>/d'

# ports NIC STATE...: a sed script that gives a NIC ports in these states.
ports() {
	nic=$1 n=0 infos=
	shift
	for state; do n=$((n + 1)) infos="$infos\\n<info name=\"Port${n}State\" value=\"$state\"/>"; done
	printf %s "s|\(name=\"$nic\"[^/]*\)/>|\1>$infos\\n</object>|;"
}

# gpus_in_r IDS: the options for one node of 64 cores whose R names these GPUs.
gpus_in_r() {
	echo --conf=resource.noverify=true \
		"--conf=resource.config=[{\"hosts\":\"$(hostname)\",\"cores\":\"0-63\",\"gpus\":\"$1\"}]"
}

# refusal OPTION...: a command that prints why such a job is refused.
refusal() {
	echo "flux run $* true 2>&1 | grep -o -e 'could open.*' -e unsatisfiable | tail -1"
}

test_expect_success 'a port that is down is skipped, and the active one is named by its number' '
	pose_as_edited "$(ports mlx5_0 1 1) $(ports mlx5_1 1 4)" &&
	prints "mlx5_1:2 =mlx5_1:2" within --conf=sched-topo.nic-env=true "$NICS"
'
test_expect_success 'nodes that differ only in the state of a port are told apart' '
	pose_as_edited "$(ports mlx5_0 1)" && mv edited.xml 0.xml &&
	pose_as_edited "$(ports mlx5_0 4)" && mv edited.xml 1.xml &&
	cat >broker.sh <<-\EOF &&
	#!/bin/sh
	FLUX_HWLOC_XMLFILE=$PWD/$PMI_RANK.xml exec "$@"
	EOF
	chmod +x broker.sh &&
	prints "mlx5_1|mlx5_0" within -s2 --wrap=./broker.sh "for rank in 0 1; do
		flux run \$DRY --requires=rank:\$rank -g1 printenv FLUX_TOPO_NIC; done"
'
test_expect_success 'Slingshot is named by its listed device, whatever number its interface has' '
	pose_as_edited "s/15b3/17db/; s/\"ib0\"/\"hsn0\"/; s/\"ib1\"/\"hsn1\"/; /mlx5_1/d
		s/\"mlx5_0\"\(.*\)osdev_type=\"3\"/\"cxi3\"\1osdev_type=\"2\"/" &&
	prints "cxi1|cxi3" within --conf=sched-topo.nic-env=true "$NICS"
'
test_expect_success 'AMD GPUs go by the numbers of their runtime' '
	pose_as_edited "$AMD; s/opencl0d0/X/; s/opencl0d3/opencl0d0/; s/\"X\"/\"opencl0d3\"/" &&
	prints "5:ROCR=0;1:ROCR=1;7:ROCR=2;3:ROCR=3" within "$EACH -n4"
'
test_expect_success 'a GPU that the broker does not see still counts in the numbers of the others' '
	pose_as_edited "/name=\"cuda1\"/,/<\/object>/d" && rest="3:CUDA=0;7:CUDA=2;5:CUDA=3" &&
	prints "$rest|$rest" within "$EACH -n3; child -N1 \"$EACH -n3\""
'
test_expect_success 'under gpu-order = "hwloc" too, a task opens the GPU beside it' '
	pose_as gpu4 &&
	prints "3:CUDA=0;1:CUDA=1;7:CUDA=2;5:CUDA=3" within --conf=sched-topo.gpu-order=hwloc "$EACH -n4"
'

test_expect_success 'GPUs count inside an inherited list, also after a reload and in a child' '
	pose_as_edited "$LAST_TWO" && both="7:CUDA=5;5:CUDA=6" &&
	printf "%s\n" "$HELPERS" "$EACH" >inner.sh &&
	(export CUDA_VISIBLE_DEVICES=6,5 &&
	prints "$both|$both|5:CUDA=6|5:CUDA=6" within "$EACH -n2; flux module reload sched-topo; $EACH -n2
		child \"-n1 -g1 --topo-near=mlx5_1\" \"$EACH\"
		flux run -o cpu-affinity=off -g1 --topo-near=mlx5_1 sh -c \"exec flux start sh inner.sh\"")
'
test_expect_success 'each node has its own list, which may hold UUIDs' '
	pose_as_edited "$LAST_TWO" && cat >broker.sh <<-\EOF &&
	#!/bin/sh
	CUDA_VISIBLE_DEVICES=GPU-a$PMI_RANK,MIG-b$PMI_RANK exec "$@"
	EOF
	prints "7:CUDA=GPU-a0;5:CUDA=MIG-b0;7:CUDA=GPU-a1;5:CUDA=MIG-b1" \
		within -s2 --wrap=./broker.sh "$EACH -N2 -n4"
'
test_expect_success 'MIG instances that R names are given out by their UUIDs' '
	pose_as gpu4 && (export CUDA_VISIBLE_DEVICES=MIG-f,MIG-e,MIG-d,MIG-c,MIG-b,MIG-a &&
	prints "MIG-f|MIG-e|MIG-d|MIG-c|MIG-b|MIG-a" within $(gpus_in_r 0-5) \
		"$EACH -n6 | grep -o MIG-.")
'
test_expect_success 'two ids for each Intel card are its tiles' '
	pose_as_edited "$BUS_ONLY; s/0302 .10de:/0380 [8086:/" &&
	prints "0 3|1 3|2 1|3 1|4 7|5 7|6 5|7 5" within $(gpus_in_r 0-7) \
		"flux run \$DRY --topo-bind -n8 -g1 sh -c \"echo \\\$ZE_AFFINITY_MASK \\\$FLUX_TOPO_NUMA\" | sort"
'
test_expect_success 'where hwloc sees past the list, only the listed GPUs are given out' '
	pose_as gpu4 && (export CUDA_VISIBLE_DEVICES=1,2 &&
	prints "1:CUDA=1;7:CUDA=2|could open GPU 0,3: the instance was started with CUDA_VISIBLE_DEVICES=1,2" \
		within "$EACH -n2; $(refusal -g3)")
'
test_expect_success 'an AMD list holds for our jobs, and for those of a stock scheduler inside one' '
	pose_as_edited "$AMD; $LAST_TWO" && (export ROCR_VISIBLE_DEVICES=2,3 CUDA_VISIBLE_DEVICES=2,3 &&
	prints "7:ROCR=2;5:ROCR=3|5:ROCR=3|:CUDA=1 ROCR=2,3" within "$EACH -n2
		child \"-n1 -g1 --topo-near=mlx5_1\" \"$EACH\"
		child \"-n1 -g1 --topo-near=mlx5_1 --conf=modules.alternatives.sched=sched-simple\" \"$EACH\"")
'

test_expect_success 'contained, R is in tree order and a job counts its own GPUs from 0' '
	pose_as gpu4 &&
	prints "3:CUDA=0;1:CUDA=1|1|0|5:CUDA=0|2" within $CONTAINED "$EACH -n2
		flux topo job --json \$(flux job last) | jq -r .nodes[0].slots[].gpus
		devices -g1 --topo-near=mlx5_1
		flux job info \$(flux job last) R | jq -r .execution.R_lite[0].children.gpu"
'
test_expect_success 'containment is followed when the config changes, and ignored under rexec' '
	prints "5:CUDA=3|5:CUDA=0|5:CUDA=0|5:CUDA=3" within "near() { devices -g1 --topo-near=mlx5_1; }
		change() { flux config get | jq \"\$1\" | flux config load; }
		near; change \".exec[\\\"sdexec-constrain-resources\\\"] = true\"; near
		flux module reload sched-topo; near; change \".exec.service = \\\"rexec\\\"\"; near"
'
test_expect_success 'contained, a share is refused with the reason, but works in a child' '
	within $CONTAINED "$(refusal --topo-gpu-share=1/2)
		child \"-n2 -g1 --topo-near=mlx5_1\" \"$EACH -n2; devices --topo-gpu-share=1/2\"" >out &&
	grep "^could open no GPU, because exec.sdexec-constrain-resources.*|7:CUDA=0;5:CUDA=1|[57]:CUDA=[01]$" out
'
test_expect_success 'the child of a stock scheduler knows that it is contained' '
	prints "3:CUDA=0" within $CONTAINED --conf=modules.alternatives.sched=sched-simple "
		flux submit -g1 -c24 -S system.exec.test.run_duration=1h --wait-event=start true >/dev/null
		child \"-n1 -g1 $OURS\" \"$EACH\"; flux cancel -q --all"
'
test_expect_success 'contained, GPUs that hwloc does not list are refused with the reason' '
	pose_as_edited "$BUS_ONLY" &&
	within $CONTAINED $(gpus_in_r 0-3) "$(refusal -g1); devices -N1" >out &&
	grep "^could open GPU 0-3: hwloc does not list it.*|0-7:CUDA=-1$" out
'
test_done
