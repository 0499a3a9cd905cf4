#!/bin/sh
test_description='job, explain, why and show speak plainly, and fit a screen on a large cluster'
. "$(dirname "$0")/lib.sh"
test_under_flux 64 fake:gpu4 --conf=fake-resources.host-prefix=node

verdict() {
	flux topo "$@" >out && cat out >&2 && sed -n "1s/^placement  //p" out
}
fits_a_screen() {
	test $(wc -l <out) -le 30
}

test_expect_success 'a job on 32 like nodes has a row for each slot, not for each node' '
	id=$(held -N32 -n128 -c4 -g1) &&
	prints "best possible" verdict job $id && fits_a_screen && ! grep reach out &&
	test $(grep -c "^node\[0-31\] " out) = 4 &&
	flux topo job -v $id >out && grep "^cost  *reach 10" out && test $(grep -c ^node out) = 128 &&
	test $(flux topo job -no "{host}" $id | wc -l) = 128 &&
	test $(flux topo job --no-header $id | wc -l) = 128 && end_all
'
test_expect_success 'so has one with a slot on each core' '
	flux topo job $(held -N2 -n128) >out && cat out && fits_a_screen &&
	grep "^node\[0-1\]  *0-1  *64 .* 0-63$" out && end_all
'
test_expect_success 'nodes that all differ are cut short, and counted' '
	for n in $(seq 0 31); do hold -c$((n + 1)) --requires=rank:$n >/dev/null || return; done &&
	starts $(flux job last) && job="-n1520 --requires=rank:0-31" &&
	flux topo explain $job >out && cat out && fits_a_screen && grep "^(and [0-9]* more nodes" out &&
	flux topo job $(held $job) >out && cat out && fits_a_screen &&
	grep "^(and [0-9]* more nodes" out && end_all
'
test_expect_success 'explain and job name the GPU that is far, and its node' '
	held -c32 --topo-near=mlx5_0 --requires=rank:1 &&
	held -n2 -g1 --requires=rank:1 &&
	job="-N2 -n2 -c4 -g1 --requires=rank:0-1" &&
	said=$(verdict explain $job) && id=$(held $job) && prints "$said" verdict job $id &&
	gpu=$(flux topo job -no "{host} {gpus}" $id | sed -n "s/^node1 //p") &&
	test "$said" = "node1: GPU $gpu is on the other socket" &&
	prints "$said" eval "flux topo job --json $id | jq -r .short[]" &&
	record $id . | python3 "$T/scripts/validate.py" topo-record && end_all
'
test_expect_success 'they count nodes that an idle cluster would spare' '
	held -N2 -n2 -c40 --requires=rank:0-1 &&
	prints "2 nodes where 1 would do" verdict explain -n40 --requires=rank:0-1 &&
	prints "2 nodes where 1 would do" verdict job $(held -n40 --requires=rank:0-1) && end_all
'
test_expect_success 'why names running and pending jobs, with their users and times' '
	running=$(held -N63 -t90m) && first=$(hold -N64 -t1h) && hold --cc=1-20 -N60 -t1h &&
	urgent=$(hold -N62 -t1h --urgency=20) && eventually "too few resources: nodes" reason $urgent &&
	flux topo why $first >out && cat out && fits_a_screen &&
	grep -E "^$running +$(id -un) +to(day|morrow) ..:.. \(in 1h (30|29)m\)$" out &&
	sed -n "/^Pending jobs ahead$/,\$p" out | grep "^$urgent  *$(id -un) .*(in 1h" &&
	waits=$(hold -N61) && flux topo why $waits >out && cat out && fits_a_screen &&
	grep "^Pending jobs ahead (5 of 22)$" out &&
	prints "$urgent $first" eval "grep -A3 ^Pending out | tail -2 | cut -d\" \" -f1 | xargs"
'
test_expect_success 'in private mode a guest is told of none of them' '
	as_guest flux topo explain -N64 | grep $first &&
	printf "[access]\nprivate-mode = true\n" | configure &&
	as_guest flux topo explain -N64 --json >out && jq -e ".outcome == \"wait\"" out &&
	! grep $(flux job id $first) out && configure </dev/null
'
test_expect_success 'job points to why for a job that has not started' '
	refused "has not started; .flux topo why $first" flux topo job $first && end_all &&
	refused "ended before it started" flux topo job $waits &&
	refused "there is no job" flux topo job 1234
'
test_expect_success 'explain places what flux run does, whichever options ask for it' '
	echo "[{\"type\": \"slot\", \"count\": 2, \"label\": \"task\",
		\"with\": [{\"type\": \"core\", \"count\": 3}]}]" >resources.json &&
	while read -r job; do
		eval "flux topo explain --json $job" | jq -c "[.winner[] | {ranks, slots}] | sort" >said &&
		record $(eval "held $job") "[.groups[] | {ranks, slots}] | sort" >made &&
		test_cmp said made || return
	done <<-\EOF
	--cores=70
	-N2 --cores=12 --tasks-per-node=3
	-N1 --tasks-per-core=1
	-N2 --tasks-per-node=4 --gpus-per-node=4 --urgency=expedite
	-N1 -n2 -x -o gpu-affinity=per-task -t 90
	-n2 -g1 --requires="(rank:40-43 or rank:50) and not rank:40" -S topo.near=mlx5_1
	--resources-shape=node/socket=2/slot/core=4 --flags=novalidate
	--resources-json=resources.json --topo-no-bind
	EOF
'
test_expect_success 'it refuses what flux run does, in the same words' '
	refused "^flux-topo: .*Unclosed parenthesis" flux topo explain --requires="a and (" &&
	refused "^flux-topo: Per-resource options" flux topo explain --cores=4 -n2 && end_all
'
test_expect_success 'options lie over a jobspec' '
	flux run --dry-run -g1 --requires=rank:5-6 --topo-mem=1G true >job.json &&
	flux topo explain job.json --requires="not rank:5" -S topo.locality=numa >out &&
	grep "^node6 " out && grep "^needs .*1G of memory; locality numa" out
'
test_expect_success 'why, explain and job name a reservation, with its nodes and times' '
	flux topo reserve class --start=+1h --duration=2h --hosts=node[8-9] --users=$(id -un) &&
	window="^reserved   node\[8-9\] for class, from to.* (in \(1h\|59m\)) until to" &&
	flux topo explain -N64 -t2h | grep "$window" &&
	flux topo why $(hold -t1h --topo-reservation=class) | grep "$window" && end_all &&
	flux topo reserve class --replace --start=+1h --duration=2h --hosts=node[8-9] --repeat=daily &&
	flux topo explain -N64 | grep "^start  *unknown: no time that it would fit" &&
	flux topo reserve class --replace --start=now --duration=2h --hosts=node8 --users=$(id -un) &&
	flux topo job $(held --topo-reservation=class) | grep "^inside  *the reservation class$" &&
	flux topo explain -N64 | grep "^reserved   node8 for class, until to" &&
	end_all && flux topo unreserve class
'
test_expect_success 'they say which jobs are on standby, and which make way' '
	printf "[sched-topo]\npreempt = true\npreempt-grace = \"1h\"\npreempt-signal = \"SIGCONT\"\n" |
		configure &&
	flux topo explain -S preemptible-after=600 | grep "^standby .* once it has run for 10m$" &&
	standby=$(held -N64 -S preemptible-after=0) &&
	flux topo job $standby | grep "^standby  *while preemption is on, .* at any time$" &&
	flux topo why $(hold -S preemptible-after=0) | grep "^standby " &&
	flux topo explain -N2 | grep -A2 "^Standby jobs that make way" | grep "^$standby " &&
	id=$(hold -N2) && eventually preempting eval "reason $id | cut -d: -f1" &&
	flux topo why $id >out && cat out && grep "^start .*(in \(1h\|59m\)) on node" out &&
	grep "^$standby " out &&
	flux topo explain -N64 -S preemptible-after=0 | grep -A2 "^Pending" | grep "^$id .*(in " &&
	end_all && configure </dev/null
'
test_expect_success 'whole nodes of one type tie' '
	flux topo explain -N1 >out && cat out && grep "it is a tie$" out && ! grep ^note out
'
test_expect_success 'show takes a hostlist or ranks, and draws like nodes once' '
	id=$(held -N2 -n2 -g1 --requires=rank:3,5) && flux topo show "node[2-63]" >out &&
	prints "node[2,4,6-63] node[3,5]" eval "sed -n \"s/: 64 cores.*//p\" out | xargs" &&
	test $(grep -c "^NUMA distances" out) = 1 && grep "^$id  *$(id -un) " out &&
	prints "[2,3,5]" eval "flux topo show 2-3,5 --json | jq -c [.nodes[].rank]" &&
	refused "no host .node64" flux topo show "node[63-64]" &&
	refused "these differ" flux topo show 2-3 --svg nodes.svg
'
test_done
