#!/bin/sh
test_description='quotas for users and Unix groups, and borrowing'
. "$(dirname "$0")/lib.sh"
export NAME_SERVICE="$SHARNESS_TRASH_DIRECTORY" PYTHONPATH="$T/scripts/name_service:$PYTHONPATH"
test_under_flux 4 fake:gpu4 --conf=exec.testexec.allow-guests=true \
	--conf='ingest.validator.plugins=["feasibility", "jobspec"]'

# Every Linux host has these users, each with a primary group that does not list them.
alice=$(id -u daemon)
bob=$(id -u nobody)
both=700001
stranger=700002

# quotas GPUS [LINE]: vision has so many GPUs.
quotas() {
	configure <<-EOF
	$2
	[sched-topo]
	preempt = true
	preempt-grace = "1s"
	quotas.vision = {users = ["daemon", $both, "no-such-user"], gpus = $1}
	quotas.speech = {users = [$both], groups = ["$(id -gn nobody)"], banks = ["b"], gpus = 8}
	quotas.default = {gpus = 1}
	EOF
}

# used [COMMAND...]: what each quota uses and borrows, as the command is told.
used() {
	"$@" flux topo quota -no "{name} {used}+{borrowed}" 2>problems | sort | paste -sd ,
}

as_bob() {
	FLUX_HANDLE_USERID=$bob FLUX_HANDLE_ROLEMASK=0x2 "$@"
}

# guest_refused PATTERN USER-ID OPTION...
guest_refused() {
	pattern=$1
	shift
	! guest_job "$@" 2>refusal && cat refusal && grep -q -e "$pattern" refusal
}

test_expect_success 'a job that ran before there were quotas counts, and what is unknown is named' '
	first=$(guest_job $alice -N1) && starts $first && quotas 8 &&
	eventually "default 0+0,speech 0+0,vision 4+0" used &&
	grep "quota .vision.: unknown user .no-such-user" problems && grep "is not loaded" problems
'
test_expect_success 'nobody gets more than their quota, or one that is not theirs' '
	guest_refused "12 GPUs with its whole nodes.*quota .vision. of 8" $alice -N3 &&
	guest_refused "more than one quota (speech, vision).*--topo-quota=" $both -g1 &&
	guest_refused "no quota of yours (yours: vision)" $alice -g1 --topo-quota=speech &&
	guest_refused "quota .default. of 1 GPU" $stranger -g2 -S bank=b
'
test_expect_success 'one group borrows the whole cluster' '
	for n in 1 2 3; do guest_job $alice -N1 --topo-borrow || return; done >jobs &&
	eventually "default 0+0,speech 0+0,vision 8+8" used
'
test_expect_success 'the other gets its GPUs back within the grace time, and only a borrower ends' '
	back=$(guest_job $bob -N1) && starts $back &&
	flux job list-ids $back | jq -e ".t_run - .t_submit < 1 + 1.5" &&
	prints "RUN RUN" states $first $(head -1 jobs) &&
	borrower=$(flux jobs -no "{id} {state}" $(tail -2 jobs) | sed -n "s/ RUN//p") &&
	test $(echo $borrower | wc -w) = 1
'
test_expect_success 'a borrower becomes regular when there is room, and its R says so' '
	prints true record $borrower .borrowed &&
	end $first && eventually null record $borrower .borrowed
'
test_expect_success 'after a reload, running jobs count before the name service has answered' '
	waits=$(guest_job $both -g1 --topo-quota=vision) &&
	touch hangs.$alice && flux module reload sched-topo &&
	prints "default 0+0,speech 4+0,vision 8+0" used &&
	eventually "quota: too little is left of quota '\''vision'\'' of 8 GPUs" reason $waits &&
	flux topo why $waits | grep "vision, with 8 of 8 GPUs in use" && rm hangs.$alice
'
test_expect_success 'a switch to a scheduler that would ignore the quotas is refused' '
	refused "cannot keep the quotas" flux topo switch sched-simple
'
test_expect_success 'lowering a quota ends and fails no job, and a guest sees only their own in private' '
	quotas 0.5 "access.private-mode = true" && prints "speech 4+0" used as_bob && test_must_be_empty problems &&
	prints "default 0+0,speech 4+0,vision 8+0" used && prints "RUN SCHED" states $borrower $waits
'
test_expect_success 'a job leaves a quota with its user, or when the quota is removed' '
	both=700003 && quotas 0.5 && starts $waits && prints "default 1+0,speech 4+0,vision 8+0" used &&
	echo "sched-topo.quotas.default.gpus = 16" | configure && eventually "default 13+0" used
'
test_expect_success 'nothing was logged as an error' 'no_errors_logged && end_all'
test_done
