#!/bin/sh
test_description='flux topo switch keeps every job, or refuses'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 2 full --test-hosts=node[0-1] --conf="$ROOT/etc/fluxsched/example-site.toml" \
	--conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-1]", "cores": "0-63", "gpus": "0-3"}]'
unset FLUX_HWLOC_XMLFILE FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM

test_expect_success 'a dry run changes nothing' '
	a=$(held -N1 -t1h) && b=$(held -g1 --topo-bind) && c=$(hold -N2) &&
	flux topo switch sched-simple --dry-run >out &&
	grep "would switch from sched-topo to sched-simple, with 2 running and 1 pending" out &&
	prints sched-topo scheduler
'
test_expect_success 'running and pending jobs outlast a switch and the switch back' '
	flux topo switch sched-simple && prints sched-simple scheduler &&
	prints "RUN RUN SCHED" states $a $b $c &&
	d=$(held -g1 --urgency=20) &&
	flux topo switch sched-topo && prints sched-topo scheduler &&
	prints "RUN RUN SCHED RUN" states $a $b $c $d &&
	prints 2 topo_status ".groups[0].gpus.free" &&
	end $a $b $d && starts $c && end_all && all_free
'
test_expect_success 'a switch to the running scheduler does nothing' '
	flux topo switch sched-topo --json | jq -e ".result == \"unchanged\""
'
test_expect_success 'it refuses, and names the jobs that hold or need what would be lost' '
	plain=$(held) && share=$(held --topo-gpu-share=1/2) && memory=$(held --topo-mem=1G) &&
	pool=$(held --topo-gres=license) && waits=$(hold --urgency=0 --topo-gpu-mem=1G) &&
	refused "hold GPU shares.*: $share$" flux topo switch sched-simple &&
	grep "hold memory.*: $memory$" refusal && grep "hold license.*: $pool$" refusal &&
	grep "ask for topo.gpu-mem.*: $waits$" refusal && ! grep $plain refusal &&
	refused $share flux topo switch sched-simple --dry-run &&
	prints sched-topo scheduler && flux queue status | grep started
'
test_expect_success 'forced, the jobs run on, and are tracked again after the switch back' '
	before=$(topo_status "del(.groups[].unusable_gpus) | [.groups, .pools]") &&
	flux topo switch sched-simple --force && flux topo switch sched-topo &&
	prints "RUN RUN RUN SCHED" states $share $memory $pool $waits &&
	eventually "$before" topo_status "del(.groups[].unusable_gpus) | [.groups, .pools]" && end_all
'
test_expect_success 'it refuses while a device is drained' '
	flux topo drain 0 gpu:1 && refused "cannot drain gpu:1" flux topo switch sched-simple &&
	flux topo undrain 0 gpu:1
'
test_expect_success 'a pending job that the new scheduler would deny stops the switch' '
	flux module reload sched-topo queue-policy=fcfs && a=$(held -N2) &&
	b=$(flux run --dry-run -S system.exec.test.run_duration=1h -N1 -n1 true |
		jq ".resources[0].count = \"1,2\"" | flux job submit --flags=novalidate) &&
	refused "would deny.*: $b$" flux topo switch sched-simple &&
	prints "RUN SCHED" states $a $b && prints "[\"queue-policy=fcfs\"]" topo_status .options
'
test_expect_success 'forced, that job is held, and the options come back with the scheduler' '
	flux topo switch sched-simple --force && end $a &&
	prints "SCHED" states $b && prints 0 field urgency $b &&
	flux topo switch sched-topo && prints "[\"queue-policy=fcfs\"]" topo_status .options &&
	flux job urgency $b default && starts $b && end_all && flux module reload sched-topo
'
test_expect_success 'a scheduler that is not installed is refused before anything changes' '
	refused "fluxion is not installed" flux topo switch fluxion && prints sched-topo scheduler
'
test_expect_success 'a bad table is refused before anything changes' '
	flux topo switch sched-simple && printf "[sched-topo]\nqueue-policy = \"lifo\"\n" | configure &&
	refused "sched-topo.queue-policy" flux topo switch sched-topo --dry-run &&
	prints sched-simple scheduler && configure </dev/null && flux topo switch sched-topo
'
test_expect_success 'the old scheduler is restored if the new one dies after reporting running' '
	mkdir faulty && cat >faulty/sched-fluxion-resource.py <<-EOF &&
	from flux.brokermod import BrokerModule
	def mod_main(handle, *arguments):
	    module = BrokerModule(handle)
	    module.set_running()
	    module.log.error("out of order")
	    raise OSError(5, "out of order")
	EOF
	touch faulty/sched-fluxion-feasibility.py faulty/sched-fluxion-qmanager.py &&
	a=$(held -N2) && b=$(hold) &&
	refused "out of order; sched-topo is running again" \
		env FLUX_MODULE_PATH_PREPEND="$PWD/faulty" flux topo switch fluxion &&
	prints "RUN SCHED" states $a $b && prints 1 record $a .version &&
	prints 0 flux getattr broker.module-nopanic &&
	end $a && starts $b && end_all
'
test_expect_success 'Ctrl-C in the middle of a switch leaves the instance with a scheduler' '
	cat >faulty/sched-fluxion-resource.py <<-EOF &&
	import os, signal
	def mod_main(handle, *arguments):
	    os.killpg(int(open("$PWD/group").read()), signal.SIGINT)
	    raise ValueError("out of order")
	EOF
	refused "sched-topo is running again" env FLUX_MODULE_PATH_PREPEND="$PWD/faulty" \
		setsid -w sh -c "echo \$\$ >group && exec flux topo switch fluxion" &&
	prints sched-topo scheduler && flux queue status | grep started
'
test_expect_success 'if its helper is killed, it says so, and running it again finishes the switch' '
	cat >faulty/sched-fluxion-resource.py <<-EOF &&
	import os, signal
	def mod_main(handle, *arguments):
	    command = open("$PWD/group").read().strip()
	    os.kill(int(open(f"/proc/{command}/task/{command}/children").read()), signal.SIGKILL)
	    raise ValueError("out of order")
	EOF
	a=$(held -N2) && b=$(hold) &&
	refused "helper ended.*run it again" env FLUX_MODULE_PATH_PREPEND="$PWD/faulty" \
		sh -c "echo \$\$ >group && exec flux topo switch fluxion" &&
	eventually "" eval "flux module list | sed -n /fluxion/p" &&
	flux topo switch sched-topo && prints "RUN SCHED" states $a $b && end $a && starts $b && end_all
'
test_expect_success 'there may be more jobs than the command can open files' '
	hold --quiet --cc=1-80 && hold --quiet --cc=1-80 -N2 &&
	eventually "[80,80]" topo_status "[.running, .pending]" &&
	(ulimit -n 40 && flux topo switch sched-simple && flux topo switch sched-topo) &&
	eventually "[80,80]" topo_status "[.running, .pending]" && end_all
'
test_expect_success 'each queue is left started or stopped, as it was' '
	printf "[queues.open]\n[queues.shut]\n" | configure &&
	flux queue start open && flux queue stop -m "for repairs" shut &&
	flux topo switch sched-simple && flux queue status >out &&
	grep "open: Scheduling is started" out && grep "shut: .*stopped: for repairs" out
'
test_expect_success 'a waiting job whose queue has left the config is named, and held if forced' '
	printf "[queues.open]\n[queues.shut]\n[queues.gone]\n" | configure && flux queue start gone &&
	a=$(held -q gone -N2) && b=$(hold -q gone) && printf "[queues.open]\n[queues.shut]\n" | configure &&
	refused "no longer configured: $b$" flux topo switch sched-topo --dry-run &&
	flux topo switch sched-topo --force --timeout=20s && prints "RUN SCHED" states $a $b &&
	prints 0 field urgency $b && flux topo switch sched-simple && end $b $a
'
test_expect_success 'queues stay as they were where no scheduler was loaded, and a job is still not denied' '
	flux module remove sched-simple &&
	a=$(hold -q open) && b=$(hold -q shut) && c=$(hold -q open -N3) &&
	refused "would deny.*: $c$" flux topo switch sched-topo &&
	flux cancel $c && flux topo switch sched-topo && starts $a && prints SCHED states $b &&
	end_all && configure </dev/null && flux queue start
'
test_expect_success 'running it again starts the queue that a killed switch left stopped' '
	flux queue stop -m "flux topo switch is changing the scheduler" && a=$(hold -N3) &&
	refused "would deny.*: $a$" flux topo switch sched-topo && flux cancel $a &&
	flux topo switch sched-topo && flux queue status | grep started
'
test_expect_success 'only the instance owner may switch, and only one at a time' '
	refused "only the instance owner" as_guest flux topo switch sched-simple &&
	refused "another .flux topo switch. is under way" flux python -c "
import flux, subprocess, sys
handle = flux.Flux()
handle.service_register(\"sched-topo-switch\").get()
sys.exit(subprocess.call(\"flux topo switch sched-simple\".split()))"
'
test_expect_success 'what a job frees while the new scheduler loads is not lost to others' '
	mkdir slow && cat >slow/sched-simple.py <<-EOF &&
	import runpy, flux, flux.job
	from flux.conf_builtin import conf_builtin_get
	stock = runpy.run_path(conf_builtin_get("module_path") + "/sched-simple.py")
	class Slow(stock["SimpleScheduler"]):
	    def hello(self, jobid, *details):
	        super().hello(jobid, *details)
	        other = flux.Flux()
	        flux.job.cancel(other, jobid)
	        flux.job.event_wait(other, jobid, "clean", raiseJobException=False)
	def mod_main(handle, *arguments):
	    Slow(handle, *arguments).run()
	EOF
	FLUX_MODULE_PATH_PREPEND="$PWD/slow" flux start $OURS sh -ec "
		id=\$(flux submit --wait-event=start -N1 sleep inf)
		flux topo switch sched-simple
		flux job wait-event -t 30 \$id clean
		flux job wait-event -t 30 \$(flux submit -N1 true) clean"
'
test_expect_success 'it works on a broker that was started before the install' '
	cat >late.sh <<-EOF &&
	id=\$(flux submit --wait-event=start -n1 sleep inf) &&
	"$ROOT/lib/flux/fluxsched/cmd/flux-topo" switch sched-topo &&
	flux module reload sched-topo && flux jobs -no "{state}" \$id && flux cancel \$id &&
	flux job info \$(flux submit --wait true) R | jq .scheduling.topo.version
	EOF
	env -i PATH="$PATH" HOME="$HOME" flux start sh late.sh >out && cat out &&
	grep -x RUN out && grep -x 1 out && grep "give the broker FLUX_MODPROBE_PATH_APPEND" out
'
test_done
