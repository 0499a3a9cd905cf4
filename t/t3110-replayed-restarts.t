#!/bin/sh
test_description='a replay of an export has the same failures, restarts and borrowing'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 4 full --test-hosts='sam[0-3]' --test-exit-mode=leader --test-exit-timeout=0 \
	--conf=resource.noverify=true --conf=exec.testexec.allow-guests=true \
	--conf='resource.config=[{"hosts": "sam[0-3]", "cores": "0-63", "gpus": "0-3"}]'

# Each run waits for the file end.NUMBER, and exits with the status in it.
cat >train <<'EOF'
touch up.$FLUX_TOPO_RESTART.$FLUX_TASK_RANK
until test -s end.$FLUX_TOPO_RESTART; do sleep 0.1; done
exit $(cat end.$FLUX_TOPO_RESTART)
EOF

kill_broker() {
	flux python -c "import flux
flux.Flux('$FLUX_START_URI').rpc('start.kill', {'rank': $1, 'signum': 9}).get()"
}

# replayed FILTER: an anonymous export's replay gives what the filter makes of the recorded runs.
replayed() {
	flux topo export --anonymous history.json &&
	flux topo simulate history.json --by job --json | jq -c ".by | group_by(.policy)[] | map($1)" |
		uniq -c | sed -n "s/^ *2 //p"
}

test_expect_success 'a borrower makes way for a job within its quota' '
	configure <<-EOF &&
	[sched-topo]
	preempt = true
	preempt-grace = 0
	quotas.vision = {groups = ["$(id -g)"], gpus = 4}
	quotas.speech = {users = ["54321"], gpus = 12}
	EOF
	held -N3 --topo-borrow && sleep 1 && a=$(guest_job 54321 -N2) && starts $a && end_all &&
	prints "[[\"user1\",1],[\"user2\",0]]" replayed "[.user, .preempted]" &&
	! grep -wE "vision|speech|54321|$(id -gn)" history.json &&
	flux topo simulate history.json --by quota --json >replay.json &&
	prints "[[\"quota1\",true],[\"quota2\",false]]" jq -c \
		"[.by[] | select(.policy == \"default\") | [.quota, .borrowed_gpu_hours > 0]]" replay.json
'
test_expect_success 'a job fails at the drain of a GPU, then loses a broker, and completes' '
	configure </dev/null && flux job purge --force --num-limit=0 && eventually "" flux jobs -Ano "{id}" &&
	flux submit -N2 --requires=rank:1-3 -o cpu-affinity=off --topo-restart=2 sh train &&
	eventually 2 files up.0 && flux topo drain sam1 gpu:2 ECC && echo 1 >end.0 &&
	eventually 2 files up.1 && flux topo undrain sam1 gpu:2 && kill_broker 3 &&
	eventually 2 files up.2 && echo 0 >end.2 && flux queue idle --quiet &&
	prints "[[0,\"1-2\",1],[1,\"2-3\",1],[2,\"1-2\",0]]" replayed "[.run, .ranks, .failed]" &&
	prints "[1,[\"1gpu:2\",\"3\"],[\"1\"]]" jq -c \
		"[(.jobs | length), ([.failures[] | .hosts + .device] | sort), [.repairs[].hosts]]" history.json &&
	! grep -E "sam|ECC" history.json
'
test_done
