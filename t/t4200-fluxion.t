#!/bin/sh
test_description='beside Fluxion, whose prefix is in the variable FLUXION'
. "$(dirname "$0")/lib.sh"
with_fluxion
if ! test_have_prereq FLUXION; then
	skip_all="FLUXION DOES NOT NAME THE PREFIX OF AN INSTALLED FLUXION"
	test_done
fi
pose_as gpu4
test_under_flux 2 full --test-hosts=node[0-1] --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-1]", "cores": "0-63", "gpus": "0-3"}]'
export FLUX_SHELL_RC_PATH="$FLUX_SHELL_RC_PATH:$T/scripts/rc"

fluxion_has() {
	flux python -c "import flux; print(flux.Flux().rpc('$1.params').get()['params']['$2'])"
}

# set_status PATH up|down, as `flux ion-resource set-status` does.
set_status() {
	flux python -c "import flux
request = {'resource_path': '/cluster0/$1', 'status': '$2'}
flux.Flux().rpc('sched-fluxion-resource.set_status', request).get()"
}

test_expect_success 'where sched-topo is chosen, no part of Fluxion is loaded' '
	prints sched-topo scheduler && ! flux module list | grep fluxion
'
test_expect_success 'Fluxion takes over our jobs, and gives nobody what they hold' '
	a=$(held -N1) && b=$(held -g4 -t1h --topo-bind) && c=$(hold -g1) &&
	flux job info $b R | jq -S . >before &&
	flux topo switch fluxion && prints sched-fluxion-qmanager scheduler &&
	d=$(held --urgency=20 -c63) && prints "RUN RUN SCHED RUN" states $a $b $c $d
'
test_expect_success 'they outlast a reload of Fluxion too' '
	flux modprobe remove sched feasibility && flux module remove -f sched-fluxion-resource &&
	flux modprobe load sched-fluxion-qmanager sched-fluxion-feasibility &&
	flux ping -c1 sched-fluxion-qmanager && prints "RUN RUN SCHED RUN" states $a $b $c $d
'
test_expect_success 'after the switch back, their R is as it was' '
	flux topo switch sched-topo && flux job info $b R | jq -S . >after && test_cmp before after &&
	prints 0 topo_status ".groups[0].cores.free" && end $b && starts $c && end_all && all_free
'
test_expect_success 'Fluxion is told of a time limit that was extended' '
	a=$(held -N2 -t10m) && flux update --wait $a duration=5h &&
	printf "[sched-fluxion-qmanager]\nqueue-policy = \"easy\"\n" | configure &&
	flux topo switch fluxion && b=$(hold -t1m) &&
	eventually "$(field expiration:.0f $a | cut -c-7)" eval \
		"field annotations.sched.t_estimate $b | cut -c-7" &&
	flux topo switch sched-topo && end_all && configure </dev/null
'
test_expect_success 'nodes in housekeeping stay taken under each scheduler, and then come back' '
	configure <<-EOF &&
	[job-manager.housekeeping]
	release-after = "0s"
	command = ["sh", "-c", "test \$(flux getattr rank) = 0 || until test -f \"$PWD/go\"; do sleep 0.1; done"]
	EOF
	flux run -N2 true && eventually 1 topo_status ".groups[0].idle" && a=$(held -N1) &&
	b=$(hold -N1) && flux topo switch fluxion && flux topo switch sched-simple &&
	flux topo switch fluxion && prints "RUN SCHED" states $a $b &&
	touch go && starts $b && configure </dev/null && end_all && flux topo switch sched-topo
'
test_expect_success 'jobs with no time limit do not make Fluxion deny those that wait' '
	a=$(held -N2) && b=$(hold -N1 --requires=rank:1) && c=$(hold -N1) &&
	flux topo switch fluxion && end $a && starts $b && starts $c &&
	flux topo switch sched-topo && end_all
'
test_expect_success 'a job that Fluxion would deny, as it waits for a drained node, is named' '
	flux resource drain 1 && a=$(hold -N2) &&
	refused "would deny.*: $a$" flux topo switch fluxion &&
	flux resource undrain 1 && starts $a && end_all
'
test_expect_success 'not even --force lets Fluxion end a job whose queue is gone' '
	a=$(held) && printf "[queues.new]\n" | configure &&
	refused "queue is not configured: $a" flux topo switch fluxion --force &&
	configure </dev/null && flux queue start && end_all
'
test_expect_success 'nor one that is not in its graph' '
	flux R encode -r0-1 -c0-3 -H "node[0-1]" >small.R && a=$(held -N1) &&
	printf "[sched-fluxion-resource]\nload-file = \"$PWD/small.R\"\n" | configure &&
	refused "cannot find room.*: $a" flux topo switch fluxion --force &&
	prints sched-topo scheduler && prints RUN states $a && prints 1 record $a .version
'
test_expect_success 'if Fluxion fails to load, sched-topo is back with its jobs' '
	printf "[sched-fluxion-resource]\nload-file = \"$PWD/missing\"\n" | configure &&
	refused "did not load.*sched-topo is running again" flux topo switch fluxion &&
	prints RUN states $a && prints 1 record $a .version && configure </dev/null && end_all
'
test_expect_success 'loaded by hand, Fluxion ends no job, and we find our records again' '
	a=$(held -N1) && b=$(held -g4 -t10m --topo-mem=1G) && flux update --wait $b duration=5h &&
	c=$(hold -g1) && for job in $a $b; do flux job info $job R | jq -S .; done >before &&
	flux module remove sched-topo && flux module load sched-fluxion-resource &&
	flux module load sched-fluxion-qmanager &&
	d=$(held --urgency=20 -c63) && prints "RUN RUN SCHED RUN" states $a $b $c $d &&
	flux module remove sched-fluxion-qmanager && flux module remove sched-fluxion-resource &&
	flux module load sched-topo && prints 3 topo_status .running &&
	for job in $a $b; do flux job info $job R | jq -S .; done >after && test_cmp before after &&
	end_all && all_free
'
test_expect_success 'a record that was stored beside R comes back' '
	a=$(held) && flux topo switch fluxion && dir=$(flux job id --to=kvs $a) &&
	flux kvs get $dir.R >aside.R &&
	flux kvs put "$dir.R_scheduling=$(jq -c ".[\"scheduling-aside\"]" aside.R)" \
		"$dir.R=$(jq -c "del(.[\"scheduling-aside\"])" aside.R)" &&
	flux topo switch sched-topo && prints 1 record $a .version && end_all
'
test_expect_success 'a node that only Fluxion has down is drained, and a GPU stops the switch' '
	flux topo switch fluxion && set_status node1 down && set_status node0/gpu2 down &&
	refused "only fluxion has gpu:2 on node0 down" flux topo switch sched-topo &&
	set_status node0/gpu2 up && flux topo switch sched-topo --dry-run | grep "node1 down" &&
	prints "" flux resource drain -no "{nodelist}" &&
	flux topo switch sched-topo | grep "undrain node1" &&
	prints "node1 it was down in Fluxion" flux resource drain -no "{nodelist} {reason}" &&
	a=$(hold --requires=rank:1) && held && prints SCHED states $a &&
	flux resource undrain node1 && starts $a && end_all
'
test_expect_success 'no job passes another in a switch, whichever queues are started' '
	printf "[queues.%s]\n" a b c d >order.toml &&
	printf "[sched-fluxion-qmanager]\nqueue-policy = \"easy\"\n" >>order.toml &&
	configure <order.toml && flux queue start --all && a=$(held -qa -N1 -t1h) &&
	wide=$(hold -qb -N2 -t1h) && hold --quiet --cc=1-30 -qb -N2 -t1h &&
	long=$(hold -qb -N1 -t20h) && flux topo switch fluxion && flux topo switch sched-topo &&
	others=$(for queue in a c d; do hold -q$queue -N1 -t20h; done) &&
	flux topo switch sched-simple && flux topo switch sched-topo && flux queue stop -m idle d &&
	flux topo switch sched-simple && flux topo switch sched-topo &&
	eventually 34 topo_status .pending &&
	prints "RUN SCHED SCHED SCHED SCHED SCHED" states $a $wide $long $others &&
	flux queue status d | grep "stopped: idle" && end_all && configure </dev/null && flux queue start
'
test_expect_success 'a load by hand beside Fluxion fails, and names the switch, which works' '
	flux topo switch fluxion && a=$(held) && flux modprobe remove sched feasibility &&
	flux module list | grep sched-fluxion-resource &&
	test_must_fail flux module load sched-topo &&
	flux dmesg | grep "holds the resources; run .flux topo switch sched-topo" &&
	flux topo switch sched-topo && prints RUN states $a && end_all
'
test_expect_success 'the options that Fluxion was loaded with hold, and come back' '
	flux module remove sched-topo &&
	flux module load sched-fluxion-resource match-policy=lonodex match-format=rv1 &&
	flux module load sched-fluxion-qmanager queue-policy=hybrid queue-params=queue-depth=77 &&
	a=$(held) && flux job info $a R | jq -e .scheduling.graph &&
	flux topo switch sched-topo >out && cat out &&
	grep "set queue-depth = 77" out && flux module reload sched-topo &&
	flux dmesg | grep "resources ready" | tail -1 | grep queue-policy=conservative &&
	b=$(held) && where $b | grep "core.0-63.,gpu.0-3" &&
	flux topo switch fluxion && prints RUN states $a &&
	prints lonodex fluxion_has sched-fluxion-resource policy &&
	prints hybrid fluxion_has sched-fluxion-qmanager queue-policy && end_all
'
test_expect_success 'so does a policy for each queue, from the config or from options' '
	cat >queues.sh <<-\EOF &&
	set -e
	params() { flux python -c "import flux; print(flux.Flux().rpc(\"$1.params\").get())"; }
	test -z "$1" || flux module reload sched-fluxion-qmanager queues=a "$1"
	params sched-fluxion-qmanager | tee before | grep hybrid
	flux topo switch sched-topo
	flux topo switch fluxion
	params sched-fluxion-qmanager | cmp - before
	EOF
	printf "[queues.a]\n[queues.b]\n[sched-fluxion-qmanager]\n" >queues.toml &&
	echo "queue-params = {queue-depth = 9, max-queue-depth = 99}" >>queues.toml &&
	flux start --conf=queues.toml sh queues.sh queue-policy-per-queue=a:hybrid &&
	echo "queue-policy-per-queue = \"b:fcfs a:hybrid\"" >>queues.toml &&
	printf "[sched-fluxion-resource]\nmatch-policy = \"policy=high node_exclusive=true\"\n" >>queues.toml &&
	flux start --conf=queues.toml sh queues.sh
'
test_expect_success 'an instance with a graph in R switches every way, and copies it to no job' '
	cat >graph.sh <<-\EOF &&
	set -e
	flux kvs get resource.R | jq -e ".scheduling.graph | length > 0"
	for scheduler in sched-simple fluxion sched-topo fluxion sched-simple sched-topo; do
		flux topo switch $scheduler
		id=$(flux submit --wait-event=start -g1 -S system.exec.test.run_duration=1h true)
	done
	flux job info $id R | jq -e ".scheduling | has(\"graph\") | not"
	test $(flux jobs -nf running | wc -l) = 6
	flux alloc -n1 --conf=modules.alternatives.sched=sched-fluxion-qmanager \
		sh -c "flux run true && flux module list" | grep sched-fluxion-qmanager
	flux cancel --all
	EOF
	flux alloc -N2 -t1h --conf=resource.noverify=true sh graph.sh </dev/null
'
test_expect_success 'a child of sched-topo switches every way' '
	flux topo switch sched-topo && cat >child.sh <<-\EOF &&
	set -e
	for scheduler in sched-simple fluxion sched-topo fluxion; do
		flux submit --wait-event=start -g1 -S system.exec.test.run_duration=1h true
		flux topo switch $scheduler
	done
	test $(flux jobs -nf running | wc -l) = 4
	flux cancel --all
	EOF
	flux alloc -N1 -t1h --conf=resource.noverify=true sh child.sh </dev/null
'
test_done
