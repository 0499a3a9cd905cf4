#!/bin/sh
test_description='a preempted job has its grace time, and never counts as completed'
. "$(dirname "$0")/lib.sh"
test_under_flux 2 full --conf=sched-topo.preempt=true --conf=sched-topo.preempt-grace=1m \
	-Sbroker.module-nopanic=1

STANDBY="-S preemptible-after=0"

# saver NAME SECONDS: a program that takes so long to save its state at the signal, and exits with 0.
cat >saver <<'EOF'
#!/bin/bash
name=$1.${FLUX_TASK_RANK:-script}
trap 'told=1' TERM
touch up.$name
while test -z "$told"; do sleep 0.1; done
sleep $2 && touch saved.$name
EOF
chmod +x saver

was_preempted() {
	flux job wait-event -q -t 30 "$1" clean &&
	prints "FAILED preempt 0" flux jobs -no "{result} {exception.type} {exception.severity}" "$1"
}

preempt_all() {
	timeout 50 flux run -N2 true
}

grace() {
	printf '[sched-topo]\npreempt = true\npreempt-grace = "%s"\n' "$1" | configure
}

test_expect_success 'a job that exits with 0 at the signal fails, and releases no afterok job' '
	job=$(flux submit -N2 $STANDBY ./saver plain 0) && eventually 2 files up.plain &&
	ok=$(flux submit --dependency=afterok:$job true) &&
	notok=$(flux submit --dependency=afternotok:$job true) &&
	preempt_all && was_preempted $job && flux job status $notok &&
	prints dependency field exception.type $ok
'
for option in exit-timeout=0.2s exit-on-error; do
	test_expect_success "a task that leaves at once does not end the others under $option" "
		job=\$(flux submit -N2 -o $option $STANDBY sh -c \
			'test \$FLUX_TASK_RANK = 1 && exec ./saver $option 2; touch up.$option.0; sleep 99') &&
		eventually 2 files up.$option && preempt_all && was_preempted \$job &&
		prints 1 files saved.$option
	"
	test_expect_success "$option still ends a standby job that is not being preempted" "
		test_expect_code 3 timeout 30 flux run -N2 -o $option $STANDBY sh -c \
			'test \$FLUX_TASK_RANK = 1 && exit 3; sleep 99' 2>err && grep ${option%=*} err
	"
done
test_expect_success 'a program saves though the script around it dies' '
	job=$(flux submit -N2 $STANDBY sh -c "./saver child 1 >/dev/null 2>&1; true") &&
	eventually 2 files up.child && preempt_all && was_preempted $job && prints 2 files saved.child
'
test_expect_success 'in a batch job without a trap, its programs and jobs at any depth and node save' '
	cat >batch.sh <<-EOF &&
	#!/bin/sh
	./saver deep 6 &
	flux alloc -N2 flux run -N2 ./saver deep 6
	touch went-on
	EOF
	job=$(flux batch -N2 $STANDBY batch.sh) && eventually 3 files up.deep &&
	preempt_all && was_preempted $job && prints 3 files saved.deep && test ! -e went-on
'
test_expect_success 'a script with a trap sees its job fail, under another scheduler too' '
	cat >trap.sh <<-EOF &&
	#!/bin/sh
	trap "touch trapped" TERM
	flux run ./saver inner 1 || flux run touch tidied
	EOF
	job=$(flux batch -N2 --conf=modules.alternatives.sched=sched-simple $STANDBY trap.sh) &&
	eventually 1 files up.inner && preempt_all && was_preempted $job &&
	ls saved.inner.0 trapped tidied
'
test_expect_success 'a module that is killed ends no further job, and signals none twice' '
	stubborn="trap \"echo >>signals\" TERM; touch up.kill.0; while :; do sleep 0.1; done" &&
	victim=$(flux submit -N1 $STANDBY sh -c "$stubborn") && eventually 1 files up.kill &&
	other=$(held -N1 -S preemptible-after=2) && job=$(hold -N1) &&
	eventually 1 eval "wc -l <signals" && sleep 2 &&
	kill -KILL $(pgrep -P $(flux getattr broker.pid) -f "exec.*sched-topo") &&
	eventually "" scheduler && flux module load sched-topo &&
	eventually 1 eval "flux topo why $job | grep -c $victim" &&
	flux job kill -s KILL $victim && starts $job &&
	prints 1 eval "wc -l <signals" && ! flux job eventlog $other | grep preempt && end_all
'
test_expect_success 'a job that is spared, and outlasts its grace time, completes' '
	grace 3s &&
	spared=$(flux submit -N2 $STANDBY sh -c "trap \"\" TERM; touch up.spared.\$FLUX_TASK_RANK; until test -e go; do sleep 0.1; done") &&
	eventually 2 files up.spared && job=$(hold -N1) &&
	flux job wait-event -q -t 30 $spared exception && flux cancel $job && sleep 5 && touch go &&
	flux job status $spared && eventually COMPLETED field result $spared
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
