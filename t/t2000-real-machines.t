#!/bin/sh
test_description='on real brokers and shells that pose as made and real machines, tasks are beside their GPUs'
. "$(dirname "$0")/lib.sh"

# The sharing jobs wait for each other, so that all hold their resources at once.
cat >jobs.sh <<'EOF'
set -e
gpus=$1 show='echo gpus=$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES'
run="flux run -l -o cpu-affinity=dry-run,per-task"
flux module remove sched-simple
flux module load sched-topo
flux resource list -s free -no {ngpus} >ngpus
$run -N1 -n$gpus -x -o gpu-affinity=per-task sh -c "$show" >whole.own 2>&1
$run -N1 -n$gpus -x sh -c "$show" >whole.all 2>&1
$run -n$gpus -c4 -g1 --topo-bind sh -c "$show" >slots 2>&1
rm -f here.*
for n in $(seq $gpus); do
	$run -t 1m -c4 -g1 sh -c "$show; touch here.$n
		until test \$(ls here.* | wc -l) = $gpus; do sleep 0.1; done" >shared.$n 2>&1 &
done
wait
EOF

python3 "$T/hwloc_xml.py" --truth >made.json

beside() {
	python3 "$T/scripts/local_to_gpu.py" "$truth" "$machine" "$gpus" "$@"
}

for case in made-nvidia:4 made-amd:8 made-power-v1:4 ipa-h100:4 tioga:8 turin-h200:4 sierra:4; do
	machine=${case%:*} gpus=${case#*:}
	case $machine in
	made-*) needs= truth=made.json ;;
	ipa-h100) needs=MACHINES truth=$MACHINES/truth.json ;;
	*) needs=MACHINES,EXPENSIVE truth=$MACHINES/truth.json ;;
	esac
	test_expect_success "$needs" "$machine: one job on the whole node, and $gpus that share it" '
		rm -f shared.* && pose_as $machine && flux start sh jobs.sh $gpus &&
		prints $gpus cat ngpus &&
		beside whole.own && beside whole.all && beside slots && beside shared.*
	'
done

test_expect_success 'the check fails under the stock scheduler' '
	machine=made-nvidia gpus=4 truth=made.json && pose_as $machine &&
	flux start flux run -l -N1 -n4 -x -o cpu-affinity=dry-run,per-task -o gpu-affinity=per-task \
		sh -c "echo gpus=\$CUDA_VISIBLE_DEVICES" >stock 2>&1 &&
	test_must_fail beside stock 2>why && grep "not beside" why
'
test_expect_success 'AMD GPUs are named in one variable, and Slingshot by its own' '
	pose_as made-amd &&
	flux start $OURS --conf=sched-topo.nic-env=true \
		flux run -o cpu-affinity=off -g1 --env=HIP_VISIBLE_DEVICES=7 env >env &&
	grep -v FLUX_TOPO_SET env | grep -E "VISIBLE|^FI_|^UCX|^NCCL" | sort >out &&
	printf "%s\n" FI_CXI_DEVICE_NAME=cxi3 ROCR_VISIBLE_DEVICES=6 >expected &&
	test_cmp expected out
'
test_expect_success 'gpu-order = "hwloc" numbers GPUs in tree order' '
	pose_as made-amd &&
	prints 0 flux start $OURS --conf=sched-topo.gpu-order=hwloc \
		flux run -o cpu-affinity=off -g1 printenv FLUX_TOPO_GPUS
'
test_done
