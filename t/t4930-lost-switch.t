#!/bin/sh
test_description='a thousand restartable jobs lose their nodes at once'
. "$(dirname "$0")/lib.sh"
. "$T/restarts.sh"

if ! test_have_prereq EXPENSIVE; then
	test_expect_success EXPENSIVE 'they all come back, with no pause over 100 ms' false
	test_done
fi
# Brokers 3 and 4 reach the others only through broker 1, which thus stands for their switch.
pose_as 2x2x96
test_under_flux 7 full --conf=tbon.topo=kary:2 --conf=resource.noverify=true --test-exit-mode=leader

running() {
	flux job stats | jq .job_states.run
}

# Jobs that run no process do not notice the loss of their nodes, so the test raises the exception.
test_expect_success 'they all come back, with no pause over 100 ms' '
	flux resource drain 0,2,5,6 && hold --cc=1-1000 --quiet --topo-restart=1 -n1 && eventually 1000 running &&
	flux resource undrain 0,2,5,6 && flux module stats --clear sched-topo && began=$(date +%s.%N) &&
	lose_node 1 && flux job raiseall --force --severity=0 exec &&
	eventually 1000 eval "flux job stats | jq .job_states.inactive" && eventually 1000 running &&
	echo "back after $(jq -n "$(date +%s.%N) - $began") s" && prints 2000 eval "flux job stats | jq .job_states.total" &&
	flux module stats sched-topo | jq .longest_pause_ms >pause && cat pause && jq -e ". < 100" pause && end_all &&
	no_errors_logged
'
test_done
