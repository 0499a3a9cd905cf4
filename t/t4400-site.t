#!/bin/sh
test_description='a load that cannot work, login shells, private mode, and settings for Fluxion'
. "$(dirname "$0")/lib.sh"
test_under_flux 1 full --conf='sched-topo.pools=[{"type": "license", "count": 9}]'

as_admin() {
	FLUX_HANDLE_USERID=$(($(id -u) + 1)) FLUX_HANDLE_ROLEMASK=0xa "$@"
}

# from_login_shell FOLDER COMMAND...: with only the plugin variables, the shell's in that folder.
from_login_shell() {
	folder=$1
	shift
	env -i PATH="$PATH" HOME="$HOME" FLUX_URI="$FLUX_URI" FLUX_SHELL_RC_PATH="$folder" \
		FLUX_CLI_PLUGINPATH="$FLUX_CLI_PLUGINPATH" "$@" </dev/null
}

# altered NAME FILE SED-SCRIPT: a copy of the installation, as if Flux or Python were another.
altered() {
	mkdir "$1" && (cd "$ROOT" && cp -r etc lib rlite fluxsched_py "$OLDPWD/$1") &&
	sed -i "$3" "$1/$2" && ! cmp -s "$1/$2" "$ROOT/$2"
}

# load_fails PATTERN MODULE: the log says why, and the running job is not harmed.
load_fails() {
	flux dmesg --clear && test_must_fail flux module load "$2" &&
	flux dmesg | grep "sched-topo.err.*$1" && prints RUN states $running
}

test_expect_success 'a child of a login shell runs sched-topo, and keeps to its grant' '
	refused "unsatisfiable.*license" from_login_shell "$FLUX_SHELL_RC_PATH" \
		flux alloc -n1 --topo-gres=license:1 flux run --topo-gres=license:2 true
'
test_expect_success 'so does one of flux batch, with the shell plugins linked from elsewhere' '
	mkdir links && ln -s "$ROOT"/etc/flux/shell/lua.d/*.lua links &&
	id=$(from_login_shell "$PWD/links" flux batch -n1 --output=out --wrap flux module list) &&
	flux job status $id && grep sched-topo out
'
test_expect_success 'in private mode a guest sees no totals, and an admin sees all' '
	running=$(held -N1) && waits=$(hold) && printf "[access]\nprivate-mode = true\n" | configure &&
	as_guest flux topo status --json | jq -e "[.running, .pending] == [null, null]" &&
	as_guest flux topo explain -n1 >out && grep "^ahead.*private" out &&
	refused "private mode\|not permitted" as_guest flux module stats sched-topo &&
	as_admin flux topo status --json | jq -e "[.running, .pending] == [1, 1]" &&
	as_admin flux topo why $waits >out && grep $running out &&
	as_admin flux module stats sched-topo &&
	configure </dev/null && as_guest flux module stats sched-topo && end $waits
'
test_expect_success 'doctor reports the Fluxion settings that have no effect' '
	cat >fluxion.toml <<-EOF &&
	[sched-topo]
	queue-policy = "fcfs"
	[sched-fluxion-resource]
	match-policy = "policy=high node_exclusive=true"
	prune-filters = "ALL:core"
	subsystems = "containment,power"
	[sched-fluxion-qmanager]
	queue-policy = "fcfs"
	queue-params.queue-depth = 32
	queue-policy-per-queue = "debug:easy"
	EOF
	configure <fluxion.toml && flux topo doctor >live && flux topo doctor --config fluxion.toml >file &&
	for out in live file; do
		test $(grep -c "^warning *Fluxion" $out) = 3 && grep subsystems $out &&
		grep "set queue-depth = 32" $out && grep per-queue $out || return 1
	done &&
	configure </dev/null && flux topo doctor >out && ! grep Fluxion out
'
test_expect_success 'feasibility on several ranks, as set for Fluxion, does not stop a broker' '
	printf "[modules]\nalternatives.sched = \"sched-topo\"\nfeasibility.ranks = \"0,1\"\n" >ranks.toml &&
	flux start -s2 --conf=ranks.toml sh -c "flux run -N2 true && flux topo doctor" >out &&
	grep "sched-topo is running" out && grep "^warning.*feasibility.ranks" out
'
test_expect_success 'beside another scheduler the load fails, and it and doctor name the switch' '
	flux topo switch sched-simple && load_fails "flux topo switch sched-topo" sched-topo &&
	refused "fix: flux topo switch sched-topo" flux topo doctor && flux module remove sched-simple
'
test_expect_success 'the load fails while another holds the resources' '
	cat >holder.py <<-EOF &&
	from flux.constants import FLUX_RPC_STREAMING
	def mod_main(handle):
	    updates = handle.rpc("resource.acquire", flags=FLUX_RPC_STREAMING)
	    updates.get()
	    handle.reactor_run()
	EOF
	flux module load "$PWD/holder.py" && load_fails "holds the resources" sched-topo &&
	flux module remove holder
'
test_expect_success 'it fails if a private binding has changed' '
	altered changed fluxsched_py/broker/bindings.py "s/flux_msg_t \*, bool/flux_msg_t *, int/" &&
	load_fails "flux_msg_copy.*upgrade fluxsched-py" "$PWD/changed/lib/flux/modules/sched-topo.py"
'
test_expect_success 'or if a future no longer has its private handle' '
	altered future lib/flux/modules/sched-topo.py "/^    runpy.run_path.*locate/a\\
    import flux.rpc; flux.rpc.RPC.wait_for = lambda self: setattr(self, \"pimpl\", None)" &&
	load_fails "handle.*upgrade fluxsched-py" "$PWD/future/lib/flux/modules/sched-topo.py"
'
test_expect_success 'every C name that the module uses is among those checked' '
	grep -rhoE --include="*.py" "\<lib\.(flux|FLUX)_\w+" "$ROOT/fluxsched_py" | cut -c5- | sort -u >used &&
	grep -oE "\"(flux|FLUX)_\w+\"" "$ROOT/fluxsched_py/broker/bindings.py" | tr -d \" | sort >checked &&
	test -s used && test_cmp checked used
'
test_expect_success 'it fails if Python or Flux is too old' '
	altered python lib/flux/fluxsched/supported.py "s/^OLDEST_PYTHON = .*/OLDEST_PYTHON = (4, 0)/" &&
	altered flux lib/flux/fluxsched/supported.py "s/^OLDEST_FLUX = .*/OLDEST_FLUX = (99, 0)/" &&
	load_fails "needs Python 4.0" "$PWD/python/lib/flux/modules/sched-topo.py" &&
	load_fails "needs flux-core 99.0" "$PWD/flux/lib/flux/modules/sched-topo.py"
'
test_expect_success 'there, our modprobe files do nothing' '
	env -i PATH="$PATH" HOME="$HOME" FLUX_MODPROBE_PATH_APPEND="$PWD/flux/etc/flux/modprobe" \
		flux start flux run env >out &&
	grep FLUX_JOB_ID out && ! grep FLUX_SHELL_RC_PATH out
'
test_expect_success 'after all that, the switch finds the job running' '
	flux topo switch sched-topo && prints 1 topo_status .running && end_all
'
test_done
