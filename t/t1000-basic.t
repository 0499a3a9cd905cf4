#!/bin/sh
test_description='load the module on this host, run jobs, and speak the whole protocol'
. "$(dirname "$0")/lib.sh"
test_under_flux 2 full --test-exit-mode=leader

rpc() {
	flux python -c "
import flux, sys
try: print(flux.Flux().rpc(sys.argv[1], sys.argv[2]).get_str())
except OSError as error: sys.exit(str(error))" "$@"
}

edited() {
	flux run --dry-run true | jq "$1" | flux job submit --flags=novalidate
}

denial() {
	flux job wait-event -t 30 "$1" exception
}

test_expect_success 'installing changes no default, and the module loads by name' '
	flux start sh -c "flux module list >before &&
		flux module remove sched-simple && flux module load sched-topo &&
		flux run printenv FLUX_TOPO_CPUS >cpus" &&
	grep sched-simple before && grep "^[0-9]" cpus
'
test_expect_success 'the topology of every rank is found with no configuration' '
	flux run -N2 true &&
	prints "[\"\",[]]" topo_status "[.undiscovered, .problems]"
'
test_expect_success 'R has the standard keys, and our record fits its schema' '
	id=$(held -N2 -n2 -t 10m) &&
	flux job info $id R >R &&
	jq -e ".execution | .nslots == 2 and .expiration - .starttime == 600 and .nodelist" R &&
	prints "$(flux job id $id)" record $id .job &&
	jq .scheduling.topo R | python3 "$T/scripts/validate.py" topo-record
'
test_expect_success 'resource-status agrees with the resource module' '
	flux resource list -s all,allocated,free >theirs &&
	FLUX_RESOURCE_LIST_RPC=sched.resource-status flux resource list -s all,allocated,free >ours &&
	test_cmp theirs ours && end $id
'
test_expect_success 'a pending job can be cancelled or moved ahead' '
	full=$(held -N2) && a=$(hold -N2) && b=$(hold -N2) && c=$(hold -N2) &&
	end $a && flux job urgency $c 20 && end $full &&
	starts $c && prints SCHED field state $b && end_all
'
test_expect_success 'running jobs of another scheduler are taken over, and handed back' '
	flux module remove sched-topo && flux module load sched-simple &&
	theirs=$(held -N1) &&
	flux module remove sched-simple && flux module load sched-topo &&
	ours=$(held -N1) && test "$(field ranks $ours)" != "$(field ranks $theirs)" &&
	flux module remove sched-topo && flux module load sched-simple &&
	prints 2 flux resource list -s allocated -no {nnodes} && end $ours &&
	flux module remove sched-simple && flux module load sched-topo &&
	end $theirs && all_free
'
test_expect_success 'feasibility refuses what can never run, and ignores drains' '
	refused "unsatisfiable request" rpc feasibility.check "{\"jobspec\":$(flux run --dry-run -N3 true)}" &&
	flux resource drain 1 &&
	rpc feasibility.check "{\"jobspec\":$(flux run --dry-run -N2 true)}"
'
test_expect_success 'a job for a drained node waits, blocks nobody, and starts on undrain' '
	both=$(hold -N2) &&
	eventually "down nodes: it needs nodes or devices that are down or drained" reason $both &&
	prints 0 flux run flux getattr rank &&
	flux resource undrain 1 && starts $both && end $both
'
test_expect_success 'a bad jobspec costs only that job, and the cause is named' '
	denial $(edited ".resources[0].count = -1") | grep "slot count" &&
	denial $(edited ".resources[0].with += [{type: \"gpus\", count: 1}]") | grep "did you mean .gpu." &&
	denial $(edited ".attributes.system.constraints = {xor: []}") | grep "constraint operator" &&
	denial $(edited ".attributes.system.topo = {locality: 7}") | grep topo.locality &&
	denial $(edited ".resources[0].count = 1000000000000") | grep unsatisfiable &&
	denial $(edited ".attributes.system.constraints = reduce range(70) as \$n ({}; {not: [.]})") |
		grep nested &&
	flux run true
'
test_expect_success 'malformed RPCs get errors' '
	for topic in feasibility.check sched.expiration sched.topo-node sched.topo-why \
		sched.topo-explain sched.topo-drain
	do
		for payload in "{}" "[1]" "{\"id\":[],\"jobspec\":7,\"target\":{}}"; do
			refused Errno rpc $topic "$payload" && ! grep "internal error" refusal || return
		done
	done &&
	flux run true && no_errors_logged
'
test_expect_success 'stats count matches, cache hits and ideal placements' '
	flux module stats sched-topo |
		jq -e ".started > 0 and .match_ms.mean > 0 and .cache.hit_rate > 0 and .ideal_share == 1"
'
test_expect_success 'the stock options are taken, and an unknown one fails the load' '
	flux module reload sched-topo mode=limited=8 queue-depth=unlimited log-level=debug &&
	flux module remove sched-topo &&
	test_must_fail flux module load sched-topo queue-polcy=fcfs &&
	flux dmesg | grep "did you mean .queue-policy." &&
	flux module load sched-topo
'
test_expect_success 'broken XML is logged once and leaves its ranks flat' '
	echo "<topology><object" >broken.xml && flux dmesg -C &&
	printf "[[sched-topo.topology]]\npath = \"%s\"\n" "$PWD/broken.xml" | configure &&
	flux run -N2 true && flux config get | flux config load && flux run true &&
	test $(flux dmesg | grep -c "truncated or damaged") = 1 &&
	refused broken.xml flux topo doctor
'
test_expect_success 'after a partial release and a reload, only the freed rank is reused' '
	configure <<-EOF &&
	[[sched-topo.resources]]
	type = "fpga"
	items = ["a"]
	[[sched-topo.pools]]
	type = "license"
	count = 1
	[job-manager.housekeeping]
	release-after = "0s"
	command = ["sh", "-c", "test \$(flux getattr rank) = 0 || until test -f \"$PWD/go\"; do sleep 0.1; done"]
	EOF
	flux run -N2 --topo-gres=fpga,license true &&
	eventually 1 topo_status ".groups[0].idle" &&
	flux module reload sched-topo &&
	a=$(held --topo-gres=fpga) && b=$(hold --topo-gres=fpga) &&
	prints 0 field ranks $a && eventually "too few resources: fpga" reason $b &&
	prints 0 topo_status .pools.license.free &&
	touch go && starts $b && end_all && all_free
'
test_expect_success 'a job fails when a node that it needs is removed for good' '
	configure </dev/null &&
	flux resource drain 1 && both=$(hold -N2) && flux overlay disconnect 1 &&
	denial $both | grep unsatisfiable && flux run true
'
test_done
