#!/bin/sh
test_description='a run that checkpoints ends with the same weights, whatever befalls it

It uses PyTorch if TORCH_PYTHON names an interpreter that has it, and otherwise plain sockets.'
. "$(dirname "$0")/lib.sh"
. "$T/restarts.sh"
test_under_flux 5 full --conf=sched-topo.preempt=true --test-exit-mode=leader

export GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1
train="--topo-torch ${TORCH_PYTHON:-python3} $T/scripts/training.py"
if test -n "$TORCH_PYTHON"; then train="$train torch"; else train="$train sockets"; fi
standby='-S preemptible-after=0 --requires=-rank:0'

# Preempt a job at step 15, and leave its next run at step 27.
preempt() {
	eventually at.15 ls at.15 2>/dev/null && urgent=$(held -N"$(flux resource list -s up -no {nnodes})") &&
	ends_as preempted $1 && echo 27 >limit && end $urgent && eventually at.27 ls at.27 2>/dev/null
}

story() {
	grep -E '^(run|weights)' "$1" | paste -sd ,
}

test_expect_success 'an undisturbed run gives the weights' '
	echo none >limit && flux run -N2 $train calm.pt >calm && weights=$(grep weights calm)
'
test_expect_success 'a job is preempted, loses a broker, and ends with those weights' '
	echo 15 >limit && first=$(flux submit -N2 $standby --topo-restart=2 --output=plain $train plain.pt) &&
	preempt $first && second=$(next_of $first) &&
	lose_node $(ranks_of $second | cut -d " " -f 2) && ends_as node-lost $second && echo none >limit &&
	flux topo job --wait $first && cat plain &&
	prints "run 0 begins at step 0,run 1 begins at step 15,run 2 begins at step 20,$weights" story plain
'
test_expect_success 'a batch job is preempted, goes on with its spare, and ends with those weights' '
	rm at.* && echo 15 >limit &&
	first=$(flux batch -N3 $standby --topo-restart=1 --output=batch --wrap \
		"flux run -N2 --topo-restart=3 $train batch.pt && echo run is over") &&
	preempt $first && second=$(next_of $first) &&
	inner=$(flux proxy $second?local flux jobs -no {ranks}) && test "$inner" = "[0-1]" &&
	lose_node $(ranks_of $second | cut -d " " -f 2) &&
	eventually 1 grep -c "restart 1 is" batch && echo none >limit &&
	flux topo job --wait $first && cat batch &&
	prints "run 0 begins at step 0,run 0 begins at step 15,run 1 begins at step 20,$weights,run is over" story batch
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
