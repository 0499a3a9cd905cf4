#!/bin/sh
test_description='--topo-min-time and --topo-start-within, and the order short-first'
. "$(dirname "$0")/lib.sh"
. "$T/restarts.sh"
test_under_flux 2 full --conf=exec.testexec.allow-guests=true \
	--conf=ingest.validator.plugins='["jobspec","feasibility"]'

# The minutes that Flux says a job has left, to the nearest ten.
left() {
	flux job timeleft "$1" | awk '{ print ($1 > 1e9) ? "none" : 10 * int($1 / 600 + 0.5) }'
}

window() {
	flux topo reserve "$1" --start="+$2" --duration=1h --hosts=0-1 >/dev/null
}

test_expect_success 'bad times are refused with their cause' '
	refused "min-time = 2h is above the job.s time limit of 1h" flux submit -t1h --topo-min-time=2h true &&
	refused "topo.start-within must be a duration" flux submit --topo-start-within=-1 true
'
test_expect_success 'a limit grows as windows go, across a reload too' '
	window first 1h && window second 3h &&
	job=$(held -t5h --topo-min-time=10m) && endless=$(guest_job 1234 --topo-min-time=10m) &&
	starts $endless && prints 60 left $job && prints 60 left $endless &&
	flux topo unreserve first && eventually 180 left $job && eventually 180 left $endless &&
	flux module reload sched-topo && flux topo unreserve second &&
	eventually 300 left $job && eventually none left $endless && end $job $endless
'
test_expect_success 'a job that is cut short is warned, and comes back for the rest' '
	below=$(held -N1 -t4s) && wide=$(flux submit -N2 -t1m true) &&
	first=$(flux submit -t1h --topo-min-time=1s --topo-restart=1 --signal=USR1@1s --output=out \
		sh -c "test \$FLUX_TOPO_RESTART = 1 && exec flux job timeleft; trap \"echo warned; exit 1\" USR1; sleep 60 & wait") &&
	flux topo job --wait $first >runs && cat runs out && grep "cut short" runs && grep warned out &&
	test $(grep "^[0-9]*$" out) -gt 3580 && test $(grep "^[0-9]*$" out) -lt 3599 &&
	flux job status $wide
'
test_expect_success 'a job that cannot start in time fails with the reason that it waited' '
	full=$(held -N2) &&
	refused "not started within topo.start-within = 0s (too few" flux run --topo-start-within=0 true &&
	refused "not started within topo.start-within = 1s" flux run --topo-start-within=1s true
'
test_expect_success 'under short-first, why and plan follow the order' '
	long=$(hold -N2 -t9h) && short=$(hold -N2 -t1h) &&
	printf "[sched-topo]\nqueue-order = \"short-first\"\n" | configure &&
	flux topo why --json $long | grep "\"id\": $(flux job id $short)" &&
	flux topo plan --json | grep "\"id\": $(flux job id $short)" &&
	end $full && starts $short && end $short $long
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
