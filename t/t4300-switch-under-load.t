#!/bin/sh
test_description='switches during a mix of jobs lose none; SWITCH_JOBS and SWITCHES set the size'
. "$(dirname "$0")/lib.sh"
with_fluxion
test_under_flux 8 fake:gpu4

test_expect_success 'between sched-topo and sched-simple' '
	flux python "$T/scripts/switching.py" 40 2 1 sched-topo sched-simple && all_free
'
test_expect_success FLUXION 'among all three (needs Fluxion, with its prefix in FLUXION)' '
	flux python "$T/scripts/switching.py" ${SWITCH_JOBS:-90} ${SWITCHES:-6} ${SEED:-1} \
		sched-topo fluxion sched-simple &&
	starts $(hold -N8) && end_all
'
test_done
