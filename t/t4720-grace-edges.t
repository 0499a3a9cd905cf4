#!/bin/sh
test_description='the grace time holds at the edges of a job, and without our plugins or our module'
. "$(dirname "$0")/lib.sh"
test_under_flux 2 full --conf=sched-topo.preempt=true --conf=sched-topo.preempt-grace=1m \
	--conf=sched-topo.preempt-signal=SIGUSR1

STANDBY="-S preemptible-after=0"

# saver NAME SECONDS: a program that takes so long to save its state at the signal, and exits with 0.
cat >saver <<'EOF'
#!/bin/bash
trap 'told=1' USR1
name=$1.${FLUX_TASK_RANK:-script}
touch up.$name
while test -z "$told"; do sleep 0.1; done
sleep $2 && touch saved.$name
EOF
# stayer NAME: a program that notes the signal, and runs on until the file NAME is there.
cat >stayer <<'EOF'
#!/bin/bash
trap "touch told.$1.$$" USR1
trap "" TERM
touch up.$1.$$
until test -e $1; do sleep 0.1; done
EOF
chmod +x saver stayer

was_preempted() {
	flux job wait-event -q -t 30 "$1" clean &&
	eventually "FAILED preempt 0" flux jobs -no "{result} {exception.type} {exception.severity}" "$1"
}

survivors() {
	ps -o stat= -p "$(ls | sed -n "s/^up\.$1\.//p" | paste -sd,)" | sed /Z/d
}

is_warned() {
	flux job wait-event -q -t 30 "$1" exception
}

# grace TIME: set the grace time. Any further TOML is on standard input.
grace() {
	{ printf '[sched-topo]\npreempt = true\npreempt-signal = "SIGUSR1"\npreempt-grace = "%s"\n' "$1"; cat; } |
		configure
}

test_expect_success 'a job without our plugins saves, fails, and only then releases its successor' '
	job=$(flux submit -N2 $STANDBY -o initrc=/dev/null ./saver bare 1) && eventually 2 files up.bare &&
	ok=$(flux submit --dependency=afterok:$job true) &&
	next=$(flux submit --dependency=afterany:$job ls saved.bare.0 saved.bare.1) &&
	timeout 30 flux run -N2 true && was_preempted $job && flux job status $next &&
	prints dependency field exception.type $ok
'
test_expect_success 'a job whose own instance has come and gone is signalled itself, and leaves no tmpdir' '
	job=$(flux submit -N1 $STANDBY sh -c \
		"printenv FLUX_JOB_TMPDIR >tmpdir && flux start true && exec ./saver after 0") &&
	eventually 1 files up.after && timeout 30 flux run -N2 true && was_preempted $job &&
	ls saved.after.0 && test ! -e "$(cat tmpdir)"
'
test_expect_success 'a job leaves at once if only a zombie is left of it' '
	cat >neglect.py <<-EOF &&
	import os, time
	if os.fork():
	    os.setsid()
	    os.closerange(0, 1024)
	    open("up.zombie.0", "w").close()
	    until = time.time() + 100
	    while os.path.exists("up.zombie.0") and time.time() < until:
	        time.sleep(0.1)
	EOF
	job=$(flux submit -N1 $STANDBY sh -c "python3 neglect.py & wait") &&
	test_when_finished "rm up.zombie.0" &&
	eventually 1 files up.zombie && timeout 30 flux run -N2 true && was_preempted $job
'
test_expect_success 'a job that is warned in its prolog gets the signal once it runs, in a batch job too' '
	grace 1m <<-EOF &&
	[job-manager.prolog]
	command = ["sh", "-c", "until test -e \"$PWD/go\"; do sleep 0.1; done"]
	EOF
	flux jobtap load perilog.so &&
	plain=$(flux submit --wait-event=alloc -N1 $STANDBY ./saver late 0) &&
	batch=$(flux batch -N1 $STANDBY --wrap "flux run ./saver booted 1") &&
	flux job wait-event -q -t 30 $batch alloc && job=$(hold -N2) &&
	is_warned $plain && is_warned $batch && touch go &&
	was_preempted $plain && was_preempted $batch && ls saved.late.0 saved.booted.0 &&
	starts $job && end $job && flux jobtap remove perilog.so
'
test_expect_success 'a reservation that is made later gives the grace time, despite exit-on-error' '
	grace 10s </dev/null &&
	job=$(flux submit -N2 -o exit-on-error sh -c \
		"test \$FLUX_TASK_RANK = 1 && exec ./saver window 1; touch up.window.0; sleep 99") &&
	eventually 2 files up.window &&
	flux topo reserve window --start=+10s --duration=1m --hosts=0-1 --overlap=preempt &&
	was_preempted $job && flux topo unreserve window && ls saved.window.1
'
test_expect_success 'what outlasts the grace time is ended, without our plugins or without its script' '
	grace 2s </dev/null &&
	bare=$(flux submit -N1 $STANDBY -o initrc=/dev/null ./stayer never) &&
	orphan=$(flux submit -N1 $STANDBY sh -c "./stayer never >/dev/null 2>&1; true") &&
	eventually 2 files up.never && timeout 20 flux run -N2 true &&
	was_preempted $bare && was_preempted $orphan && prints 2 files told.never &&
	eventually "" survivors never
'
test_expect_success 'and so is what outlasts it inside a batch job' '
	job=$(flux batch -N2 $STANDBY --wrap "flux run -N2 ./stayer inside") &&
	eventually 2 files up.inside && timeout 30 flux run -N2 true && was_preempted $job &&
	eventually "" survivors inside
'
test_expect_success 'a batch job that is spared goes on, and completes with the jobs inside' '
	grace 5s </dev/null &&
	job=$(flux batch -N2 $STANDBY --wrap "trap : USR1; flux run -N2 ./stayer spared && flux run true") &&
	eventually 2 files up.spared && other=$(hold -N1) && eventually 2 files told.spared &&
	flux cancel $other && sleep 6 && touch spared &&
	flux job status $job && eventually COMPLETED field result $job
'
test_expect_success 'a job that outlasts its grace time under another scheduler completes' '
	grace 3s </dev/null && job=$(flux submit -N2 $STANDBY ./stayer switched) &&
	eventually 2 files up.switched && other=$(hold -N1) && is_warned $job &&
	flux module remove sched-topo && flux module load sched-simple && sleep 4 && touch switched &&
	flux job status $job && eventually COMPLETED field result $job && end $other
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_done
