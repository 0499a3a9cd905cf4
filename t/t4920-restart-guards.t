#!/bin/sh
test_description='what restarts a job and what does not, through reloads and kills of the module'
. "$(dirname "$0")/lib.sh"
. "$T/restarts.sh"
test_under_flux 40 fake:gpu4 --conf=exec.testexec.allow-guests=true --conf=sched-topo.preempt=true \
	-Sbroker.module-nopanic=1

guest=$(($(id -u) + 1))

# on RANK OPTION...: start a guest's restartable job on one GPU of a rank.
on() {
	on_rank=$1
	shift
	on_id=$(guest_job $guest --requires=rank:$on_rank -g1 --topo-restart=1 "$@") && starts $on_id && echo $on_id
}

gpu_of() {
	flux job info $1 R | jq -r '.execution.R_lite[0].children.gpu'
}

fail() {
	flux job raise --type=exec "$@"
}

test_expect_success 'no restart follows a forged exception, a cancel, or a drain that is planned or elsewhere' '
	forged=$(on 1) && cancelled=$(on 2) && planned=$(on 3) && elsewhere=$(on 4) &&
	flux topo drain 2-3 gpu:$(gpu_of $planned) planned maintenance &&
	flux topo drain 2 gpu:$(gpu_of $cancelled) xid 79 && flux topo drain 4 gpu:$((3 - $(gpu_of $elsewhere))) xid 79 &&
	host=$(flux job info $forged R | jq -r ".execution.nodelist[0]") &&
	as_guest flux job raise -s2 -tnode-failure -m "node failure on $host (shell rank 0)" $forged &&
	as_guest flux job raise -s5 -tpreempt -m "preempted: it will be ended in 30s" $forged &&
	as_guest flux job raise -tpreempt $forged && end $cancelled && fail $planned $elsewhere &&
	for job in $forged $planned $elsewhere; do ends_as failed $job || return; done &&
	ends_as cancelled $cancelled && prints 0 flux module stats --parse=active_jobs job-manager
'
test_expect_success 'a job whose GPU is drained just after it fails comes back once, for its user' '
	first=$(on 5) && as_guest fail $first && flux topo drain 5 gpu:$(gpu_of $first) xid 79 &&
	second=$(next_of $first) && starts $second && prints $guest field userid $second &&
	prints 1 record $second .restart.number && flux topo drain 5 gpu:$(gpu_of $second) && fail $second &&
	ends_as drained $second && as_guest flux topo job $first >out && grep "no restart.*--topo-restart=1" out &&
	FLUX_HANDLE_USERID=$((guest + 1)) FLUX_HANDLE_ROLEMASK=0x2 refused "another user" flux topo job --wait $first
'
test_expect_success 'one that ends while no module is loaded comes back, and any id cancels it' '
	first=$(on 6) && flux topo drain 6 gpu:$(gpu_of $first) && flux module remove sched-topo && fail $first &&
	flux module load sched-topo && as_guest flux topo job --cancel --json $first >out &&
	prints "drained cancelled" jq -r "[.runs[].cause] | join(\" \")" out &&
	prints 0 flux module stats --parse=active_jobs job-manager
'
test_expect_success 'a disabled queue says why on the old job' '
	first=$(on 7) && flux queue disable -m full >/dev/null && flux topo drain 7 gpu:$(gpu_of $first) && fail $first &&
	test_expect_code 143 flux topo job --wait $first >out && flux queue enable && grep "no restart.*disabled" out
'
test_expect_success EXPENSIVE 'kills of the module at any moment lose and double no restart' '
	flux python "$T/scripts/restart_kills.py" 40 12
'
test_expect_success EXPENSIVE 'nor does a restart of the instance' '
	mkdir state && again() { flux start $OURS -Sstatedir="$PWD/state" sh -c "$1"; } &&
	again "flux submit --topo-restart=3 --wait-event=start sleep 60 >id && flux module remove sched-topo &&
		flux resource drain 0 bad memory && flux job kill \$(cat id) && flux job wait-event \$(cat id) clean" &&
	again "timeout 30 sh -c \"until flux job info \$(cat id) topo-restart | grep drained; do sleep 0.2; done\"" &&
	again "flux resource undrain 0 && flux jobs -ano {id} >results && flux topo job --cancel --json \$(cat id) >out" &&
	prints 2 jq ".runs | length" out && prints 2 grep -c "" results
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
