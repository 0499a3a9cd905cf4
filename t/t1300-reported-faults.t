#!/bin/sh
test_description='faults that users of other schedulers reported, on small odd machines'
. "$(dirname "$0")/lib.sh"

# The broker poses as the machine in this file, which its resource module reads at each load.
POSED=$T/test-results/t1300-posed.xml
cp "$(xml_of 1x1x2)" "$POSED"
export FLUX_HWLOC_XMLFILE="$POSED" FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM=1
test_under_flux 1 full --conf=resource.noverify=true

# Give the instance another machine. flux-core itself makes R from the XML.
become() {
	end_all && flux module remove sched-topo && configure </dev/null &&
	machine=$(mktemp -d "$PWD/machine.XXXXXX") &&
	PYTHONPATH=$ROOT python3 "$T/scripts/odd_machine.py" "$@" >"$machine/0.xml" &&
	cp "$machine/0.xml" "$POSED" && flux resource reload --xml "$machine" &&
	flux module reload resource && policy "" &&
	flux module load sched-topo && prints "[]" topo_status .problems
}

# policy TOML: the [sched-topo] table, beside the machine's file.
policy() {
	printf '[sched-topo]\ntopology = [{path = "%s"}]\n%s\n' "$machine/0.xml" "$1" | configure
}

# placed FILTER OPTION...: run a job to its end, and print a part of its record.
placed() {
	filter=$1
	shift
	placed_id=$(held "$@") && record "$placed_id" ".groups[0] | $filter" && end "$placed_id"
}

# among CORES FILTER OPTION...: the same, where only these cores are open.
among() {
	closed=$(flux python -c "
import sys
from flux.idset import IDset
print(IDset(f'0-{int(sys.argv[1]) - 1}') - IDset(sys.argv[2]))
" "$(flux resource list -s all -no {ncores})" "$1") &&
	policy "reserve-cores = \"$closed\"" && shift && placed "$@"
}

NUMA='.slots[0].numa'
EXACT='"\(.cost.span) \(.inexact // false)"'

test_expect_success 'kubernetes#113781: one NUMA node that is not numbered 0' '
	become 1x1x2 --ids=1 && prints 1 placed "$NUMA" -c2
'
test_expect_success 'kubernetes#113781: sparse NUMA ids, in any order' '
	become 1x3x2 --ids=0,8,255 --distances=10,40,20,40,10,30,20,30,10 &&
	prints 0,255 placed "$NUMA" -c4 &&
	become 1x3x2 --ids=8,255,0 --distances=10,30,40,30,10,20,40,20,10 &&
	prints 0,255 placed "$NUMA" -c4
'
test_expect_success 'kubernetes#135541: NUMA nodes without cores are not searched' '
	become 2x1x4 --gpus=1 --coreless=$(seq -s, 2 33) &&
	prints 1 placed "$NUMA" -g1 && prints "1 false" placed "$EXACT" -g1
'
test_expect_success 'kubernetes#131738: four resources on 8 NUMA nodes, and half of 32' '
	become 2x4x4 --gpus=$(seq -s, 0 7) &&
	items=$(seq 0 7 | sed "s/.*/{name = \"u&\", numa = &}/" | paste -sd,) &&
	policy "resources = [{type = \"fpga\", items = [$items]}, {type = \"dpu\", items = [$items]}]" &&
	prints "[10,1,[10]]" placed ".cost | [.reach, .span, .nearness]" -c4 -g1 --topo-gres=fpga,dpu &&
	become 1x32x2 && prints "16 false" placed "$EXACT" -c32
'
test_expect_success 'hwloc#541: two NUMA nodes over the same cores' '
	become 1x1x4 --twins=8 && prints "1 false" placed "$EXACT" -c4 --topo-locality=numa &&
	refused unsatisfiable flux run -c5 true
'
test_expect_success 'hwloc#438: cores under no NUMA node' '
	become 2x1x2 --absent=1 && prints 0-3 placed ".slots[0].cores" -c4
'
test_expect_success 'slurm-operator#205: a GPU that is local to part of a socket' '
	become 2x2x2 --gpus=3 && where=".slots[0] | [.numa, .cores, .cpus] | join(\" \")" &&
	prints "3 6-7 6-7,14-15" placed "$where" -c2 -g1 &&
	prints "2-3 4-7 4-7,12-15" placed "$where" -c4 -g1
'
test_expect_success 'flux-core#7578: one card under three names is one GPU' '
	become 2x1x2 --gpus=1 --gpu-names=cuda0,nvml0,opencl0d0 &&
	prints 1 flux resource list -s all -no {ngpus} && prints 1 placed "$NUMA" -g1
'
test_expect_success 'flux-core#7646: three partitions of one card are three GPUs' '
	become 2x1x3 --gpus=1 --gpu-names=rsmi0,rsmi1,rsmi2 &&
	prints 3 flux resource list -s all -no {ngpus} &&
	prints "[\"1\",\"1\",\"1\"]" placed "[.slots[].numa]" -n3 -g1
'
test_expect_success 'kubernetes#139430: every GPU of a task gets local cores' '
	become 2x1x4 --gpus=0,1 &&
	prints 0-1,4-5 placed ".slots[0].cores" -c4 -g2 &&
	prints 0-1,4-5 placed ".slots[0].cores" -c4 -g2 --topo-locality=ideal
'
test_expect_success 'kubernetes#106270: one NIC does not pull a job across sockets' '
	policy "resources = [{type = \"vf\", count = 2, numa = 0}]" &&
	first=$(held -c3 --topo-gres=vf) &&
	prints "[\"1\",[32]]" placed "[$NUMA, .cost.nearness]" -c3 --topo-gres=vf &&
	strict=$(hold -c3 --topo-gres=vf --topo-locality=ideal) &&
	eventually "locality: enough is free, but not ideal" reason $strict &&
	end $first && starts $strict && prints 0 record $strict ".groups[0] | $NUMA" && end $strict
'
test_expect_success 'kubernetes#84597: not now is not never' '
	busy=$(held -c4 --topo-locality=spread) &&
	prints 2 placed .cost.span -c3 &&
	refused "NUMA node" flux run -c5 --topo-locality=numa true &&
	strict=$(hold -c3 --topo-locality=ideal) &&
	eventually "locality: enough is free, but not ideal" reason $strict &&
	end $busy && starts $strict && end $strict &&
	prints 2 among 1-3,5-7 .cost.span -c4 --topo-locality=ideal
'
test_expect_success 'spur#732: small jobs do not starve a strict one' '
	become 2x1x2 && busy=$(held -c2 --topo-locality=spread -t 10m) &&
	strict=$(hold -c2 --topo-locality=numa -t 1h) &&
	passer=$(held -t 1h) && late=$(hold -t 1h) &&
	eventually "would delay $strict" reason $late &&
	end $busy && starts $strict && prints RUN field state $passer
'
test_expect_success 'closeness has the figures and the choices of Kubernetes' '
	A=10,11,12,12 B=11,10,12,12 C=12,12,10,11 FAR=30,30,30,30 &&
	become 1x8x2 --distances=$A,$FAR,$B,$FAR,$C,$FAR,12,12,11,10,$FAR,$FAR,$A,$FAR,$B,$FAR,$C,$FAR,12,12,13,10 &&
	both="\"\($NUMA) \(.cost.closeness * 1000 | round)\"" &&
	prints "0 10000" among 0-1,4 "$both" -c2 &&
	prints "0,2-3 11111" among 0,4,6 "$both" -c3 &&
	prints "0-1 10500" among 0,2,6 "$both" -c2 &&
	prints "2-3 10500" among 0,4,6 "$both" -c2 &&
	prints "0,2 11000" among 0,4,8 "$both" -c2 &&
	prints "4 10000" among 0,4,8-9 "$both" -c2 &&
	become 1x4x1 --distances=$(yes 10 | head -16 | paste -sd,) &&
	prints 0-1 among 0-2 "$NUMA" -c2 && prints 0,2 among 0,2-3 "$NUMA" -c2
'
test_expect_success 'nothing is left over' 'all_free && no_errors_logged'
test_done
