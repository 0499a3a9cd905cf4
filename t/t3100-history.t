#!/bin/sh
test_description='export and replay: HISTORY_JOBS=300 runs it at full size'
. "$(dirname "$0")/lib.sh"
with_fluxion
pose_as gpu4
ALL='{"hosts": "sam[0-3]", "cores": "0-63", "gpus": "0-3"}'
BIG='{"hosts": "sam[2-3]", "properties": ["big"]}'
test_under_flux 4 full --test-hosts=sam[0-3] --conf=resource.noverify=true \
	--conf="resource.config=[$ALL, $BIG]"

history() {
	flux python "$T/scripts/history.py" "$@"
}

forget() {
	end_all && flux job purge --force --num-limit=0 && eventually "" flux jobs -Ano "{id}"
}

replayed() {
	flux topo export history.json && flux topo simulate history.json --by job --json >replay.json
}

exported() {
	filter=$1
	shift
	"$@" | jq -rc "$filter"
}

test_expect_success 'a replay has the true GPU hours, and the recorded order of starts' '
	history submit ${HISTORY_JOBS:-30} 1 && replayed &&
	history hours replay.json && history order replay.json &&
	flux topo simulate history.json | tee table && grep "^recorded " table
'
test_expect_success 'the nodes are saved alike under any scheduler' '
	printf "SwitchName=east Nodes=sam[0-1]\nSwitchName=west Nodes=sam[2-3]\n" >tree.conf &&
	printf "[[sched-topo.network]]\npath = \"$PWD/tree.conf\"\n" | configure &&
	exported "[.cluster, .machines, .network]" flux topo export >ours &&
	flux topo switch sched-simple &&
	exported "[.cluster, .machines, .network]" flux topo export >theirs &&
	flux topo switch sched-topo && test_cmp ours theirs &&
	prints "[4,[\"big\"],\"2-3\"]" jq -c \
		"[(.[1].machine1.gpus | length), .[0][1].properties, .[2].groups[1].ranks]" ours
'
test_expect_success FLUXION 'a history under Fluxion has the true GPU hours too' '
	forget && flux topo switch fluxion && history submit ${HISTORY_JOBS:-12} 1 && replayed &&
	history hours replay.json && flux topo simulate history.json &&
	flux jobs -a --json >listed.json && flux topo simulate listed.json -N4 2>warnings &&
	grep "no GPU count" warnings && flux topo switch sched-topo
'
test_expect_success 'queues, constraints, options, updates and drains are saved' '
	forget && configure <<-EOF &&
	policy.jobspec.defaults.system.queue = "small"
	queues.small = {}
	queues.big.requires = ["big"]
	sched-topo.queues.big.exclusive = true
	sched-topo.network = [{path = "$PWD/tree.conf"}]
	sched-topo.resources = [{type = "fpga", hosts = "sam1", count = 1}]
	EOF
	flux queue start --all --quiet &&
	a=$(held -q big -g1 -t10m --job-name=secret) && flux update --wait $a duration=1h &&
	b=$(held --requires=host:sam1 --topo-gpu-share=1/4 --topo-gres=fpga) &&
	c=$(held --resources-shape="slot=2/numa/core=2") && d=$(hold --urgency=0) &&
	end $b $c && flux topo drain sam0 gpu:3 && flux resource drain sam3 &&
	flux topo export history.json 2>warnings && grep "1 job: still running" warnings &&
	prints "[\"big\",3600,null,4]" jq -c ".jobs[0] | [.queue, .limit, .constraints, .recorded.gpus]" history.json &&
	prints "[[\"sam1\"],0.25]" jq -c ".jobs[1] | [.constraints.hostlist, .recorded.gpus]" history.json &&
	prints "[\"slot\",1,[\"3\",\"0\"]]" jq -c \
		"[.jobs[2].resources[0].type, .skipped, [.drained[].hosts]]" history.json &&
	flux topo simulate history.json --json >replay.json &&
	jq -e ".recorded.gpu_hours == .policies[0].gpu_hours and .policies[0].jobs == 3" replay.json
'
test_expect_success 'an anonymous export has no names, and replays the same' '
	flux topo export --anonymous >anonymous.json &&
	! grep -E "sam|secret|east|west|$(id -un)|$(flux job id --to=f58 $a)|$PWD" anonymous.json &&
	flux topo simulate anonymous.json --json | jq -e ".policies[0] | .jobs == 3 and .refused == 0"
'
test_expect_success 'a guest gets what flux jobs shows, and in private mode none of it' '
	as_guest flux topo export guest.json 2>warnings && grep "3 jobs: their jobspecs" warnings &&
	prints "[3,null,null]" jq -c ".jobs | [length, .[1].constraints, .[1].topo]" guest.json &&
	flux topo simulate guest.json &&
	flux config get | jq ".access[\"private-mode\"] = true" | flux config load &&
	prints "[[],null]" exported "[.jobs, .skipped]" as_guest flux topo export
'
test_expect_success '--since leaves out the jobs that ended earlier' '
	sleep 1 && prints 1 exported ".jobs | length" flux topo export --since=1s &&
	refused "must be a duration" flux topo export --since=March &&
	refused "No such file" flux topo export nowhere/history.json &&
	end_all && no_errors_logged
'
test_expect_success 'reservations and preemption are replayed as they went' '
	printf "[sched-topo]\npreempt = true\npreempt-grace = 1\n" | configure && forget &&
	flux resource undrain sam3 && flux topo undrain sam0 gpu:3 && flux queue start --all --quiet &&
	flux topo reserve gone --start=now --duration=1h -N1 --users=$(id -un) &&
	end $(held -t1m --topo-reservation=gone) && flux topo unreserve gone &&
	a=$(held -N4 -S preemptible-after=0) && sleep 1 && end $(held -N1 -t1m) &&
	flux topo reserve lab --start=+8s --duration=1h --repeat=daily -N2 --users=$(id -un) &&
	end $(held -N2 --topo-reservation=lab) &&
	flux topo export --anonymous history.json 2>warnings && grep "1 job: their reservation" warnings &&
	! grep -wE "lab|gone" history.json && flux topo unreserve lab &&
	flux topo simulate history.json --by job --json >replay.json && history order replay.json &&
	jq -e ".by | .[2].mean_wait > 0.9 and .[3].mean_wait > 1" replay.json &&
	prints "[4,1,1]" jq -c "[.policies[0].jobs, .recorded.preempted, .policies[0].preempted]" replay.json
'
test_expect_success 'a job that leaves at the warning does so in the replay, and a wait begins after a dependency' '
	printf "[sched-topo]\npreempt = true\npreempt-grace = 600\n" | configure && forget &&
	flux queue start --all --quiet &&
	a=$(flux submit -N4 -t1h -S preemptible-after=0 -o cpu-affinity=off --output=ready \
		sh -c "trap \"exit 0\" TERM; echo ready; sleep 300 & wait") &&
	eventually 4 grep -cs ready ready && end $(held -N1 -t1m --begin-time=+2s) &&
	flux topo export history.json &&
	flux topo simulate history.json -p default -p preempt=false --json >replay.json &&
	left=$(jq ".jobs[0].recorded[\"left-after\"]" history.json) && echo "it left after $left s" &&
	jq -e ".recorded.preempted == 1 and [.policies[].preempted] == [1, 0] and $left < 60 and
		.recorded.mean_wait < $left + 1.9 and .policies[0].mean_wait < $left + 1.9 and
		.policies[1].mean_wait > 3500" replay.json
'
test_expect_success 'a drain that is over holds up the same job in the replay' '
	forget && flux resource drain sam3 && a=$(hold -N4) && sleep 1 &&
	flux resource undrain sam3 && starts $a && end $a && replayed &&
	jq -e ".policies[0].mean_wait > 0.9 and .policies[0].jobs == 1" replay.json
'
test_done
