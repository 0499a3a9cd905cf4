#!/bin/sh
test_description='jobs whose shells start while the module is unloaded keep what they were granted'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 1 full --conf=resource.noverify=true --test-hosts=n0 \
	--conf='resource.config=[{"hosts": "n0", "cores": "0-63", "gpus": "0-3"}]' \
	--conf='sched-topo.pools=[{"type": "license", "count": 9}]'

test_expect_success 'two jobs are in their prolog when the module is removed' '
	configure <<-EOF &&
	[job-manager.prolog]
	command = ["sh", "-c", "until test -f \"$PWD/go\"; do sleep 0.1; done"]
	EOF
	flux jobtap load perilog.so &&
	share=$(flux submit --wait-event=alloc -o cpu-affinity=off --topo-gpu-share=1/2 \
		printenv CUDA_VISIBLE_DEVICES) &&
	child=$(flux batch -n1 -o cpu-affinity=off --output=child --topo-gres=license:2 --wrap \
		"flux topo status --json | jq .pools.license.total") &&
	flux job wait-event -t 30 $child alloc && flux module remove sched-topo && touch go
'
test_expect_success 'the one has its share of a GPU' '
	flux job attach $share </dev/null >out && grep -x "[0-3]" out
'
test_expect_success 'the other is an instance that keeps to its grant' '
	flux job status $child && grep -x 2 child
'
test_expect_success 'all is free once the module is back' '
	flux module load sched-topo && all_free && no_errors_logged
'
test_done
