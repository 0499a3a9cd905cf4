#!/bin/sh
test_description='flux topo on a live instance'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 2

test_expect_success 'explain names the placement that the broker then makes, and submits nothing' '
	for job in "-c5 -g1" "-c12" "-n2 -c6 -g1" "-N2 -n2 -c3" "-c9 -g2" "-c4 --topo-near=mlx5_1" \
		"-c20 -g1" "--topo-gpu-share=1/2" "-n3 -c2 --topo-mem=8G"
	do
		before=$(flux job stats) &&
		flux topo explain --json $job | jq -c "[.winner[] | {ranks, slots, cost}] | sort" >said &&
		prints "$before" sh -c "flux job stats" &&
		record $(held -t 1h $job) "[.groups[] | {ranks, slots, cost}] | sort" >made &&
		test_cmp said made && eventually 0 sh -c "flux job stats | jq .job_states.sched" || return
	done
'
test_expect_success 'explain reads a jobspec, and estimates a start' '
	flux run --dry-run -N2 true | flux topo explain --json - |
		jq -e ".outcome == \"wait\" and .estimate > now + 3000" &&
	refused never flux topo explain -N3
'
test_expect_success 'show says who holds what' '
	id=$(flux job last) && flux topo show $(field ranks $id) --svg node.svg >out &&
	grep $id out && grep $id node.svg && end_all
'
test_expect_success 'status counts what is free, and stranded GPUs' '
	cores=$(held -c8 --topo-near=cuda0 -t 1h) &&
	prints "1 120 8 1" flux topo status -no "{idle} {free_cores} {free_gpus} {stranded}"
'
test_expect_success 'why names the jobs in the way, and takes any form of id' '
	id=$(hold -N2) && eventually "too few resources: nodes" reason $id &&
	for form in dec words dothex f58; do
		flux topo why $(flux job id --to=$form $id) >out &&
		grep "too few resources" out && grep $cores out && grep "^start" out || return
	done
'
test_expect_success 'why explains held and dependent jobs, and a stopped queue' '
	flux topo why $(hold --urgency=0) | grep held &&
	flux topo why $(hold --dependency=afterok:$cores) | grep "dependency.*$cores" &&
	flux queue stop -m upgrade && flux topo why $(hold) | grep "stopped: upgrade" &&
	flux queue start && refused "no job" flux topo why 123
'
test_expect_success 'a guest may look, but not at the requests and grants of others' '
	as_guest flux topo status && as_guest flux topo explain -g1 && as_guest flux topo doctor &&
	as_guest flux topo show --json | jq -e "all(.jobs[]; has(\"held\") | not)" &&
	as_guest flux topo why --json $id | jq -e ".reason and (has(\"needs\") | not)" &&
	refused "another user" as_guest flux topo job $cores
'
test_expect_success 'in private mode a guest learns of no other job' '
	printf "[access]\nprivate-mode = true\n" | configure &&
	as_guest flux topo show --json | jq -e ".jobs[0] and all(.jobs[]; .id == null)" &&
	as_guest flux topo explain -N2 >out && ! grep -e $cores -e $id out &&
	configure </dev/null && end_all
'
test_expect_success 'job works inside a job, and after it' '
	prints 8-9,72-73 flux run -o cpu-affinity=off -c2 -g1 flux topo job --cpuset &&
	prints "0 8-9 1 mlx5_0" flux run -o cpu-affinity=off -c2 -g1 \
		flux topo job -no "{slot} {cores} {gpus} {nic}" &&
	flux topo job -v $(flux job last) >out && grep "^cost.*reach 10" out && grep "^ideal" out &&
	prints 8-9,72-73 flux topo job --cpuset $(flux job last)
'
test_expect_success 'job in a batch script describes the batch job' '
	flux batch -o cpu-affinity=off -n1 -c2 -g1 --requires=rank:1 --output=batch.out \
		--wrap flux topo job --cpuset &&
	flux job status $(flux job last) && prints 8-9,72-73 cat batch.out
'
test_expect_success 'simulate replays what flux jobs lists' '
	flux jobs -a --json >history.json &&
	flux topo simulate history.json -N2 --json | jq -e ".policies[0] | .jobs > 10 and .mean_reach"
'
test_expect_success 'doctor finds what is missing, and gives the fix' '
	flux topo doctor >out && ! grep ^error out &&
	env FLUX_SHELL_RC_PATH= flux topo doctor | grep "^ok *shell plugin" &&
	refused "fix: export FLUX_CLI_PLUGINPATH" env FLUX_CLI_PLUGINPATH= flux topo doctor &&
	flux module remove sched-topo && flux module load sched-simple &&
	refused "fix: flux topo switch sched-topo$" flux topo doctor &&
	fix=$(sed -n "s/.*fix: //p" refusal) &&
	refused "not loaded" flux topo status &&
	test_must_fail flux module load sched-topo && flux dmesg | grep "another module provides sched" &&
	eval "$fix" && flux topo status
'
test_done
