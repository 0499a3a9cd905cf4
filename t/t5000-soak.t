#!/bin/sh
test_description='jobs through reloads and a kill -9 of the module; SOAK_JOBS and RELOADS set the size'
. "$(dirname "$0")/lib.sh"
test_under_flux 32 fake:gpu4 -Sbroker.module-nopanic=1

test_expect_success 'no job is lost, and nothing is held twice' '
	configure <<-EOF &&
	[[sched-topo.resources]]
	type = "fpga"
	items = ["a", "b"]
	[[sched-topo.pools]]
	type = "license"
	count = 20
	EOF
	flux python "$T/scripts/soak.py" ${SOAK_JOBS:-600} ${RELOADS:-5}
'
test_expect_success 'everything is free at the end' '
	all_free && prints 32 flux resource list -s free -no {nnodes} &&
	flux module stats sched-topo | jq -e ".running_jobs == 0 and .pending_jobs == 0" &&
	no_errors_logged
'
test_done
