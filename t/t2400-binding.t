#!/bin/sh
test_description='per-task binding takes nothing away'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"
pose_as gpu4
test_under_flux 3 full --test-hosts=n[0-2] --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "n[0-1]", "cores": "0-63", "gpus": "0-3"}, {"hosts": "n2", "cores": "0-3"}]'

BIG=--requires=rank:0-1
QUARTERS="16-31,80-95 0;0-15,64-79 1;48-63,112-127 2;32-47,96-111 3"
HALVES="0-31,64-95 0,1;32-63,96-127 2,3"
WHOLE="0-127 0,1,2,3"

test_expect_success 'the tasks of an exclusive node get all its cores and GPUs' '
	prints "$QUARTERS" tasks $BIG -N1 -n4 -g1 -x $BIND &&
	prints "$HALVES" tasks $BIG -N1 -n2 -g1 -x $BIND &&
	prints "$QUARTERS" tasks $BIG -N1 --tasks-per-node=4 --gpus-per-node=1 $BIND
'
test_expect_success 'unless the job insists on one NUMA node for each' '
	prints "24-31,88-95 0;8-15,72-79 1" tasks $BIG -N1 -n2 -g1 -x --topo-locality=numa $BIND
'
test_expect_success 'a task whose NUMA node has no GPU sees none' '
	flux run -l $BIG --flags=novalidate --resources-shape="node/slot=8/numa{x}" $BIND \
		sh -c "echo \$FLUX_TOPO_NUMA:\$CUDA_VISIBLE_DEVICES" >out &&
	prints "0:-1 1:1 2:-1 3:0 4:-1 5:3 6:-1 7:2" sh -c "cut -c4- out | sort | xargs"
'
test_expect_success 'with a task on every core, each GPU has its local cores and as many more' '
	tasks $BIG -N1 --tasks-per-core=1 $BIND | tr ";" "\n" >out &&
	test $(cut -d" " -f1 out | sort -u | wc -l) = 64 &&
	test $(grep -cE "^(1[6-9]|2[0-9]|3[01]),[0-9]+ 0$" out) = 16
'
test_expect_success 'a slot with several tasks is cut beside its GPUs' '
	prints "24-27,88-91 0;8-11,72-75 1" tasks -N1 --cores=8 --tasks-per-node=2 --gpus-per-node=2 $BIND &&
	prints "24,88 0;8,72 1;25,89 0;9,73 1" tasks -N1 --cores=4 --tasks-per-core=1 --gpus-per-node=2 $BIND
'
test_expect_success 'tasks that double up on a core have GPUs of their own' '
	tasks -N1 --cores=2 --tasks-per-core=2 --gpus-per-node=4 $BIND >out &&
	grep -xE "([0-9]+,[0-9]+) 0;\1 1;([0-9]+,[0-9]+) 2;\2 3" out
'
test_expect_success 'a task map that spares slots of a shared node leaves none of them idle' '
	tasks $BIG -N2 -n8 -c2 -g1 --taskmap="manual:0-2;3-7" $BIND >out &&
	prints "24-25,88-89 0;8-9,72-73 1;40-41,56-57,104-105,120-121 2,3" cut -d";" -f1-3 out
'
test_expect_success 'such a slot takes its further cores on the socket of each task' '
	flux run -N1 --cores=48 --tasks-per-node=4 --gpus-per-node=4 $BIND \
		sh -c "echo \$FLUX_TOPO_GPUS:\$FLUX_TOPO_NUMA" >out &&
	test $(grep -cE "^[01]:[0-3,-]*$|^[23]:[4-7,-]*$" out) = 4
'
test_expect_success 'a task with several slots has them all, and tasks double up only on full cores' '
	prints "0-1,64-65 ;2-3,66-67 " tasks --requires=rank:2 --cores=4 --tasks-per-node=2 $BIND &&
	prints "0,64 ;0,64 ;1,65 ;1,65 " tasks --requires=rank:2 --cores=2 --tasks-per-core=2 $BIND
'
test_expect_success 'with uneven counts, an exclusive node is divided for the tasks that it has' '
	prints "$HALVES;$WHOLE" tasks $BIG -N2 -n3 -x $BIND
'
test_expect_success 'so it is under every form of task map' '
	printf "n0\nn[1,1]\n\nn1,n1\n" >hosts &&
	for map in "manual:[[0,1,1,1],[1,1,2,2]]" "manual:(vector,(0,1,1),(1,1,4))" "manual:0;1-4" \
		hostfile:hosts; do
		prints "$WHOLE;$QUARTERS" tasks $BIG -N2 -n5 -g1 -x --taskmap="$map" $BIND || return
	done
'
test_expect_success 'and where nodes differ in size' '
	prints "$QUARTERS;0-3,64-67 " tasks --requires=rank:1-2 -N2 -n5 -x $BIND
'
test_expect_success 'a node that the shell trims keeps a GPU and the cores beside it' '
	prints "8-9,72-73 1" tasks -N2 -n3 -c2 -g1 $DRY &&
	grep "shell.1.*affinity: cpus: 8-9,72-73$" stderr && test $(grep -c "gpus=0,1" stdout) = 2
'
test_expect_success 'the keys that this adds to the record are in its schema' '
	flux run $BIG -N2 -n3 -x $DRY true && record $(flux job last) . >record.json &&
	jq -e .groups[0].layout record.json && python3 "$T/scripts/validate.py" topo-record <record.json
'
test_expect_success 'a job that waits through a reload and an update is bound the same' '
	id=$(flux submit --urgency=hold $BIG -N2 -n3 -x -t 1m $BIND \
		sh -c "echo \$FLUX_TOPO_CPUS \$CUDA_VISIBLE_DEVICES") &&
	flux update $id duration=2m && flux module reload sched-topo && flux job urgency $id default &&
	flux job attach -l $id >out 2>log && grep "task 2: cpus: 0-127$" log &&
	prints "$HALVES;$WHOLE" sh -c "sort out | cut -c4- | paste -sd\;"
'
test_expect_success 'so is a job in a nested instance' '
	prints "$HALVES;$WHOLE" child "$BIG -N2 --conf=resource.norestrict=true" "tasks -N2 -n3 -x \$BIND"
'
test_expect_success 'the plugin finds its parts when it is only linked to' '
	mkdir rc && ln -s "$ROOT/etc/flux/shell/lua.d/sched-topo.lua" rc &&
	prints "$HALVES" tasks $BIG -o initrc=$(flux config builtin shell_initrc) \
		--env=FLUX_SHELL_RC_PATH="$PWD/rc" -N1 -n2 -x $BIND
'
test_expect_success 'a copy without its parts gives way to the plugin of the instance' '
	mkdir copy && cp rc/sched-topo.lua copy &&
	prints "$HALVES" tasks $BIG --env=FLUX_SHELL_RC_PATH="$PWD/copy" -N1 -n2 -x $BIND
'
test_expect_success 'nothing is left over' 'all_free && no_errors_logged'
test_done
