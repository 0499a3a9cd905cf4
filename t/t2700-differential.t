#!/bin/sh
test_description='seeded jobs get no less, and nothing further away, than under stock Flux'
. "$(dirname "$0")/lib.sh"

# SEED=N JOBS_EACH=100 runs other and more jobs.
compare() {
	PYTHONPATH=$ROOT${PYTHONPATH:+:$PYTHONPATH} python3 "$T/scripts/differential.py" $2 "${SEED:-1}" "${JOBS_EACH:-3}" "$(xml_of $1)"
}

test_expect_success 'GPUs on every NUMA node' 'compare gpu8'
test_expect_success 'GPUs on half of them' 'compare gpu4'
test_expect_success 'no GPUs' 'compare 2x2x6'
test_expect_success 'in a nested instance, after a reload' 'compare apu4 --nested'
test_done
