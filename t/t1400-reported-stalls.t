#!/bin/sh
test_description='stalls that users of other schedulers reported; NODES=16384 is their size'
. "$(dirname "$0")/lib.sh"
NODES=${NODES:-512}
PINNED=$((NODES * 5000 / 16384))
test_under_flux "$NODES" fake:gpu4

counter() {
	flux module stats sched-topo | jq "$1"
}

test_expect_success 'flux-sched#1210: jobs for a drained node hide no others' '
	printf "[sched-topo]\nqueue-depth = 2\n" | configure && flux resource drain 0 &&
	hold --cc=1-12 -c{cc} --requires=rank:0 && held &&
	prints 12 counter .pending_jobs &&
	end_all && flux resource undrain 0 && configure </dev/null
'
test_expect_success 'flux-sched#1171: the search is not repeated for each node' '
	flux module reload sched-topo &&
	hold --cc=1-100 --wait-event=start --requires=-rank:0 >/dev/null &&
	test $(counter .cache.misses) -lt 200 && end_all
'
test_expect_success 'flux-sched#1222: blocked jobs that are pinned to nodes stall nothing' '
	wide=$(held -N$PINNED --requires=rank:0-$((PINNED - 1))) &&
	hold --cc=0-$((PINNED - 1)) --requires=rank:{cc} >pinned &&
	eventually $PINNED counter .pending_jobs && held &&
	flux cancel --quiet --all --states=pending && held &&
	eventually 0 counter .pending_jobs && end_all
'
test_expect_success 'nothing is left over' 'all_free && no_errors_logged'
test_done
