#!/bin/sh
test_description="the site of the admin's guide, and its standby jobs"
. "$(dirname "$0")/lib.sh"
test_under_flux 4 full --conf=exec.testexec.allow-guests=true

guest=$(($(id -u) + 1))

# The guide's own TOML, with a grace time that a test can wait for.
site() {
	awk '/^## A site with/ { on = 1 } on && /^```$/ && toml { exit } toml; on && /^```toml/ { toml = 1 }' \
		"$ROOT/docs/admin-guide.md" | sed "s/^preempt-grace = .*/preempt-grace = \"$1\"/" | configure &&
	flux queue start --all --quiet
}

preemptions() {
	flux job eventlog "$1" | grep -c 'exception type="preempt"'
}

ncores() {
	field ncores "$1"
}

test_expect_success 'the site is set up, and doctor finds nothing amiss with its queues' '
	site 3s && { flux topo doctor >out; cat out; } && ! grep -i "queue" out &&
	flux topo reserve class --start="+2h" --duration=2h -N2 --users=$guest --repeat=weekly &&
	flux topo reserve upgrade --start="+6h" --duration=8h --hosts=0-3 &&
	prints "class upgrade" eval "flux topo reserve --list -no {name} | paste -sd \" \""
'
test_expect_success 'batch gives whole nodes, and debug shares them' '
	whole=$(held -n1 -t1h) && part=$(held -q debug -n1) && other=$(held -q debug -n1) &&
	prints "$(flux resource list -i 0 -s all -no {ncores})" ncores $whole && prints 1 ncores $part &&
	prints "$(field ranks $part)" field ranks $other && end_all
'
test_expect_success 'a job keeps off the class, and one with no room before the window waits for its end' '
	beside=$(held -N2 -t3h) && blocked=$(hold -N1 -t3h) && late=$(hold -N1 -t7h) &&
	eventually "reservation: it would run into class" reason $blocked &&
	flux topo why $late | grep upgrade && held -N2 -t1h && end_all
'
test_expect_success 'a standby job is signalled, and ended after the grace time with the cause' '
	stubborn=$(flux submit -q standby -N4 -n4 sh -c "trap \"echo warned\" TERM; touch up\$FLUX_TASK_RANK; while :; do sleep 0.2; done") &&
	eventually 4 eval "ls | grep -c ^up" &&
	job=$(hold -N1 -t1h) && starts $job && prints FAILED field result $stubborn &&
	prints "preempt 0 preempted for job $job" eval "flux jobs -no \"{exception.type} {exception.severity} {exception.note}\" $stubborn" &&
	flux job eventlog -p guest.output $stubborn | grep warned &&
	flux job eventlog -f json $stubborn |
		jq -se "map(select(.name == \"exception\").timestamp) | .[1] - .[0] | . > 2 and . < 10" &&
	end_all
'
test_expect_success 'one that exits at the signal frees its nodes at once, and is told why too' '
	site 1h && prompt=$(flux submit -q standby -N4 --wait-event=exec.shell.start sleep 1000) &&
	starts $(hold -N1 -t1h) && prints 2 preemptions $prompt &&
	prints 2 eval "flux module stats sched-topo | jq .preempted" && end_all
'
test_expect_success 'only the youngest is ended, and the waiting job says what it waits for' '
	old=$(held -q standby -N3) && sleep 3 &&
	young=$(flux submit -q standby -N1 --wait-event=exec.shell.start sh -c "trap \"\" TERM; touch ready; sleep 1000") &&
	eventually ready ls ready && job=$(hold -N1 -t1h) &&
	eventually "preempting: it starts when standby jobs have made way" reason $job &&
	flux topo why $job >out && cat out && grep $young out && test_must_fail preemptions $old &&
	refused "scheduler refused" flux update $young duration=+1h
'
test_expect_success 'a reload in mid-preemption ends no other job, and nobody takes its node' '
	filler=$(hold -q standby -n1) && flux module reload sched-topo &&
	eventually "preempting: it starts when standby jobs have made way" reason $job &&
	prints 1 preemptions $young && flux job kill -s KILL $young && starts $job &&
	test_must_fail preemptions $old && prints "SCHED" states $filler && end_all
'
test_expect_success 'a guest ends standby jobs, but none that is not preemptible' '
	site 0s && firm=$(held -N2 -t1h) && standby=$(held -q standby -N2) &&
	wide=$(guest_job $guest -N3 -t1h) && eventually "too few resources: nodes" reason $wide &&
	prints "RUN RUN" states $firm $standby && flux cancel $wide &&
	starts $(guest_job $guest -N2 -t1h) && prints 1 preemptions $standby &&
	prints RUN states $firm && end_all
'
test_expect_success 'a job that flux update moves to another queue has its terms' '
	standby=$(held -q standby -N4) && moved=$(hold -q standby -N1 -t1h) &&
	eventually SCHED states $moved && flux update $moved queue=batch && starts $moved &&
	prints null record $moved ".[\"preemptible-after\"]" && end_all
'
test_expect_success 'standby jobs use the idle time of the class, until a student comes' '
	flux topo reserve class --replace --start=now --duration=2h -N2 --users=$guest --repeat=weekly &&
	standby=$(held -q standby -N4) && outside=$(hold -N3 -t10m) &&
	eventually "reservation: class has the nodes" reason $outside &&
	starts $(guest_job $guest -q debug --topo-reservation=class) && prints 1 preemptions $standby &&
	end_all
'
test_expect_success 'maintenance ends standby jobs' '
	standby=$(held -q standby -N4) && flux topo unreserve class &&
	flux topo reserve upgrade --replace --start=+2s --duration=1h --hosts=0-3 &&
	flux job wait-event -t 30 $standby exception | grep "reservation upgrade" &&
	flux topo unreserve upgrade
'
test_expect_success 'a nested instance can be a victim, and can preempt among its own jobs' '
	cat >inner.sh <<-EOF &&
	id=\$(flux submit -N1 -S preemptible-after=0 --wait-event=start sleep 1000)
	flux run -N1 true && flux job eventlog \$id | grep -c preempt >inner && sleep 1000
	EOF
	nest=$(flux batch -q standby -N1 --conf=sched-topo.preempt=true --conf=sched-topo.preempt-grace=0 --wrap sh inner.sh) &&
	eventually 1 cat inner && starts $(hold -N4 -t1h) && prints 1 preemptions $nest && end_all
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
