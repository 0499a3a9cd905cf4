#!/bin/sh
test_description='a job that loses a node comes back as it was, and its dependents follow it'
. "$(dirname "$0")/lib.sh"
. "$T/restarts.sh"
test_under_flux 4 full --conf=sched-topo.max-restarts=5 \
	--conf=ingest.validator.plugins='["jobspec","feasibility"]' --test-exit-mode=leader

test_expect_success 'what could not come back is refused at submission' '
	refused "topo.restart must be" flux submit --topo-restart=-1 true &&
	refused "over max-restarts = 5" flux submit --topo-restart=6 true &&
	refused "interactive job" flux alloc -n1 --topo-restart=1 true &&
	echo text | refused "piped input" flux run --topo-restart=1 cat
'
test_expect_success 'a job that loses a node keeps its place and its other node, and its dependents wait' '
	below=$(held -N1 --requires=rank:0) &&
	first=$(flux submit -N2 --topo-restart=2 --urgency=hold -t1h --output="out.{{id}}" sh -c "$STAGES" stages 1) &&
	flux update $first duration=2h && flux job urgency $first 20 && eventually 2 files up0 &&
	others=$(held -N1) && later=$(hold -N1 --urgency=20) &&
	ok=$(flux submit --dependency=afterok:$first --requires=rank:0 test -f done) &&
	any=$(flux submit --dependency=afterany:$first --requires=rank:0 test -f done) &&
	notok=$(flux submit --dependency=afternotok:$first true) &&
	set -- $(ranks_of $first) && kept=$1 && lose_node $2 &&
	second=$(next_of $first) && end $below && starts $second && prints "0 $kept" ranks_of $second &&
	prints "20 7200.0 SCHED" eval "echo \$(flux jobs -no \"{urgency} {duration}\" $second) \$(states $later)" &&
	eventually 2 files up1 && flux topo why $ok | grep "last run"
'
test_expect_success 'its output is appended, and its dependents follow its last run' '
	flux module reload sched-topo && touch go && end $later $others &&
	flux topo job --wait $first >runs && cat runs && grep "$first .* lost " runs && grep "$second .* completed" runs &&
	prints "0 0 1 1" eval "grep -v WARN out.$first | paste -sd \" \"" && flux job status $ok $any &&
	flux job wait-event -t 30 $notok exception | grep "can never be satisfied"
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
