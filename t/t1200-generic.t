#!/bin/sh
test_description='site-defined resources, shares, memory and drained devices'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 3

UNBOUND="-o cpu-affinity=off"

site() {
	configure <<-EOF
	[[sched-topo.resources]]
	type = "fpga"
	items = [{name = "left", numa = 0}, {name = "\$(touch x) y", numa = 6}]
	[[sched-topo.resources]]
	type = "scratch-gb"
	count = 100
	[[sched-topo.pools]]
	type = "license"
	count = 4
	EOF
}

test_expect_success 'forty quarters run on ten GPUs, each on local cores' '
	prints 12 flux resource list -s free -no {ngpus} &&
	held -n2 -g1 &&
	hold --cc=1-40 --wait-event=start --topo-gpu-share=1/4 -c2 >ids &&
	for id in $(cat ids); do
		record $id ".groups[0] | [.ranks, .slots[0].gpus, .cost.reach]" || return
	done | sort | uniq -c >gpus &&
	test $(grep -c "^ *4 .*,10]$" gpus) = 10 &&
	prints 82 flux resource list -s allocated -no {ncores} &&
	eventually "too few resources: GPU shares" reason $(hold --topo-gpu-share=1/4) &&
	flux module reload sched-topo && prints 0 topo_status ".groups[0].gpus.free" &&
	end_all && all_free && prints 12 flux resource list -s free -no {ngpus}
'
test_expect_success 'a task with a share sees only that GPU' '
	prints "1 0.25 1" flux run $UNBOUND --topo-gpu-share=25% \
		sh -c "echo \$CUDA_VISIBLE_DEVICES \$FLUX_TOPO_GPU_SHARE \$FLUX_TOPO_NUMA"
'
test_expect_success 'each task finds its grants, as text, and cores beside them' '
	site &&
	flux run $UNBOUND -l -n2 -c8 --topo-gres=fpga,scratch-gb:30,license:2 --topo-mem=1GiB sh -c \
		"echo \$FLUX_TOPO_NUMA \$FLUX_TOPO_FPGA \$FLUX_TOPO_SCRATCH_GB \$FLUX_TOPO_LICENSE \$FLUX_TOPO_MEM" |
		sort >out &&
	printf "%s\n" "0: 0 left 30 2 1024M" "1: 6 \$(touch x) y 30 2 1024M" >expected &&
	test_cmp expected out &&
	record $(flux job last) . | python3 "$T/scripts/validate.py" topo-record
'
test_expect_success 'no stale grant is inherited' '
	FLUX_TOPO_FPGA=old flux run $UNBOUND env >out && ! grep FLUX_TOPO_FPGA out
'
test_expect_success 'a type may be given in the shape' '
	id=$(held --flags=novalidate --resources-shape="slot/[core;fpga=2]") &&
	prints 2 record $id ".groups[0].held.items.fpga | length" && end $id
'
test_expect_success 'refusals name what exists' '
	refused "fpga.*license" flux run --topo-gres=asic true &&
	refused "license" flux run --topo-gres=license:5 true &&
	refused "80G" flux run -g1 --topo-gpu-mem=96GB true &&
	refused "1 or more" flux run --topo-gres=fpga:0 true
'
test_expect_success 'a job that waits for licences has a reservation' '
	first=$(held --topo-gres=license:3 -t 1h) && all=$(hold --topo-gres=license:4 -t 1h) &&
	late=$(hold --topo-gres=license -t 2h) &&
	eventually "would delay $all" reason $late &&
	test -n "$(field annotations.sched.t_estimate $all)" &&
	end $first && starts $all && end_all
'
test_expect_success 'grants outlast a reload, and the removal of what they hold' '
	id=$(held -g1 --topo-gres="fpga[name=left],license:3") &&
	printf "[[sched-topo.pools]]\ntype = \"license\"\ncount = 4\n" | configure &&
	flux module reload sched-topo &&
	eventually "too few resources: license" reason $(hold --topo-gres=license:2) &&
	flux dmesg | grep "hello: .* holds fpga left" &&
	site && prints 5 topo_status ".groups[0].resources.fpga.free" &&
	prints RUN field state $id && end_all && all_free
'
test_expect_success 'only the owner may drain a device, and only one that exists' '
	refused "owner" as_guest flux topo drain 0 gpu:0 &&
	refused "gpu:3" flux topo drain 0 gpu:9 &&
	refused "no rank" flux topo drain 7 gpu:0
'
test_expect_success 'the rest of a node works around a drained device, after a reload too' '
	flux topo drain 0-2 gpu:0 ECC errors && flux topo drain 0-2 fpga:left &&
	flux module reload sched-topo && flux topo status | grep "gpu:0.*ECC errors" &&
	id=$(held -N1 -n3 -g1) && where $id | grep "gpu\[1-3\]" && end $id &&
	id=$(hold -N1 -n4 -g1) &&
	eventually "down nodes: it needs nodes or devices that are down or drained" reason $id &&
	flux topo undrain 1 gpu:0 && starts $id && prints 1 field ranks $id && end $id
'
test_expect_success 'a drain outlasts a restart' '
	mkdir state &&
	flux start $OURS -Sstatedir="$PWD/state" flux topo drain 0 gpu:2 fan &&
	flux start $OURS -Sstatedir="$PWD/state" flux topo status >out &&
	grep "gpu:2.*fan" out && grep " 3/4 " out
'
test_expect_success 'the list of Docker swarm is a module option' '
	flux module reload sched-topo generic-resources=apple=3,NVIDIA-GPU=a,NVIDIA-GPU=b &&
	prints "2 a,b" flux run $UNBOUND --topo-gres=apple:2,NVIDIA-GPU:2 \
		sh -c "echo \$FLUX_TOPO_APPLE \$FLUX_TOPO_NVIDIA_GPU" &&
	no_errors_logged
'
test_expect_success 'an 80 GB GPU is found where there is one, and elsewhere the largest is named' '
	(pose_as made-nvidia && flux start $OURS flux run $UNBOUND -g1 --topo-gpu-mem=80G true) &&
	(pose_as made-amd && refused 64G flux start $OURS flux run -g1 --topo-gpu-mem=80G true)
'
test_done
