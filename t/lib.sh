# Sourced by every broker test: sharness itself, and how to get an instance to test in.

T=$(cd "$(dirname "$0")" && pwd)
ROOT=$(dirname "$T")
SCRIPT=$T/$(basename "$0")
SCRIPT_OPTIONS="$*"
MACHINES=$ROOT/../shared/topologies
SHARNESS_TEST_DIRECTORY=$T
export FLUX_MODPROBE_PATH_APPEND="$ROOT/etc/flux/modprobe"
export FLUX_F58_FORCE_ASCII=1
OURS=--conf=modules.alternatives.sched=sched-topo
SHARNESS=${SHARNESS:-/usr/share/sharness/sharness.sh}

for program in flux jq; do
	command -v $program >/dev/null || { echo "1..0 # SKIP $program IS NOT ON PATH"; exit 0; }
done
test -f "$SHARNESS" || { echo "1..0 # SKIP $SHARNESS IS MISSING"; exit 0; }
. "$SHARNESS"

test -d "$MACHINES" && test_set_prereq MACHINES

# Make Fluxion the default scheduler, if FLUXION names its prefix, and set that prerequisite.
with_fluxion() {
	test -f "$FLUXION/lib/flux/modules/sched-fluxion-qmanager.so" || return 0
	export FLUX_MODPROBE_PATH_APPEND="$FLUX_MODPROBE_PATH_APPEND:$FLUXION/etc/flux/modprobe"
	export FLUX_MODULE_PATH_PREPEND="$FLUXION/lib/flux/modules"
	export LD_LIBRARY_PATH="$FLUXION/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
	test_set_prereq FLUXION
}

# Print the path of the hwloc XML of a real or made machine, a model or SOCKETSxNUMA_NODESxCORES.
xml_of() {
	if test -f "$MACHINES/$1.xml"; then
		echo "$MACHINES/$1.xml"
		return
	fi
	mkdir -p "$T/test-results" &&
	xml=$T/test-results/$(basename "$SCRIPT" .t)-$1.xml &&
	case $1 in
	made-*) python3 "$T/hwloc_xml.py" "$1" ;;
	[0-9]*) PYTHONPATH=$ROOT python3 "$T/scripts/odd_machine.py" "$1" ;;
	*) PYTHONPATH=$ROOT python3 -c "
from fluxsched_py.topology import models
print(models.xml(models.MODELS['$1']), end='')" ;;
	esac >"$xml.$$" && mv "$xml.$$" "$xml" &&
	echo "$xml"
}

# Make the brokers that are started from here on take this host for another machine.
pose_as() {
	FLUX_HWLOC_XMLFILE=$(xml_of "$1") &&
	export FLUX_HWLOC_XMLFILE FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM=1
}

# test_under_flux SIZE [PERSONALITY [OPTION...]]: run the rest of the script in an instance.
# It has SIZE real brokers, or with the personality fake:MACHINE that many fake nodes.
test_under_flux() {
	test -n "$TEST_UNDER_FLUX_ACTIVE" && return
	size=$1 personality=${2:-full}
	shift $(($# > 1 ? 2 : 1))
	case $personality in
	fake:*) set -- --conf=fake-resources.nnodes="$size" \
		--conf=fake-resources.hwloc-xml-path="$(xml_of "${personality#fake:}")" "$@" ;;
	*) set -- --test-size="$size" "$@" ;;
	esac
	cd "$T" &&
	TEST_UNDER_FLUX_ACTIVE=1 exec flux start $OURS "$@" sh "$SCRIPT" $SCRIPT_OPTIONS
}

# Submit a job that holds its resources until it is cancelled, and runs no process.
hold() {
	flux submit -S system.exec.test.run_duration=1h "$@" true
}

# The same, and wait until it has them.
held() {
	held_id=$(hold "$@") && starts "$held_id" && echo "$held_id"
}

starts() {
	flux job wait-event -q -t 30 "$1" start
}

# Where there is a choice, these functions use commands of Flux that are written in C. Those in
# Python, such as `flux cancel` and `flux jobs`, take a tenth of a second to start.
end() {
	flux job raise --type=cancel "$@" &&
	for job in "$@"; do flux job wait-event -q -t 30 "$job" clean || return; done
}

end_all() {
	flux job raiseall --force --severity=0 --user=all cancel || return
	polls=1200
	until test "$(flux module stats --parse=active_jobs job-manager)" = 0; do
		polls=$((polls - 1))
		test $polls -gt 0 || { echo "jobs are still active:"; flux jobs -A; return 1; }
		sleep 0.1
	done
}

# eventually EXPECTED COMMAND...: wait until the command prints that.
eventually() {
	expected=$1 tries=150
	shift
	until actual=$("$@") && test "$actual" = "$expected"; do
		tries=$((tries - 1))
		test $tries -gt 0 || { echo "expected '$expected', got '$actual'"; return 1; }
		# Most commands cost a start of Python, which a long wait should not take from other scripts.
		if test $tries -gt 146; then sleep 0.2; else sleep 0.5; fi
	done
}

# files NAME: print how many files here are named NAME.*
files() {
	ls | grep -c "^$1\."
}

# prints EXPECTED COMMAND...
prints() {
	expected=$1
	shift
	actual=$("$@") && test "$actual" = "$expected" ||
		{ echo "expected '$expected', got '$actual'"; return 1; }
}

# refused PATTERN COMMAND...: the command fails, and says that.
refused() {
	pattern=$1
	shift
	test_must_fail "$@" >refusal 2>&1 && cat refusal && grep -q -e "$pattern" refusal &&
	! grep -q Traceback refusal
}

field() {
	flux jobs -no "{$1}" "$2"
}

annotation() {
	listed_job=$(flux job list-ids "$2") &&
	printf '%s\n' "$listed_job" | jq -r ".annotations.sched.$1 // \"\""
}

where() {
	annotation resource_summary "$1"
}

reason() {
	annotation reason_pending "$1"
}

# record ID FILTER: apply a jq filter to our record in a job's R.
record() {
	flux job info "$1" R | jq -rc ".scheduling.topo | $2"
}

topo_status() {
	flux topo status --json | jq -rc "$1"
}

scheduler() {
	flux module list | awk '$NF ~ /(^|,)sched(,|$)/ { print $1 }'
}

# states ID...: the state of each job, on one line.
states() {
	flux jobs -no '{state}' "$@" | paste -sd ' '
}

all_free() {
	eventually true topo_status \
		'all(.groups[]; .idle == .nodes) and all(.pools[]; .free == .total)'
}

# Lay the TOML on standard input over the config that the instance started with.
configure() {
	test -f base.json || flux config get >base.json
	python3 -c "
import json, sys
try: import tomllib
except ImportError: import tomli as tomllib
print(json.dumps({**json.load(open('base.json')), **tomllib.loads(sys.stdin.read())}))" |
		flux config load
}

as_guest() {
	FLUX_HANDLE_USERID=$(($(id -u) + 1)) FLUX_HANDLE_ROLEMASK=0x2 "$@"
}

# guest_job USER-ID OPTION...: as `hold`, for another user. It needs exec.testexec.allow-guests.
guest_job() {
	owner=$1
	shift
	flux run --dry-run -S system.exec.test.run_duration=1h "$@" true |
		FLUX_HANDLE_USERID=$owner flux python "$T/scripts/submit_as.py"
}

no_errors_logged() {
	! flux dmesg | grep -E 'sched-topo\.(err|crit|alert|emerg)'
}
