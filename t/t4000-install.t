#!/bin/sh
test_description='after pip install, one variable is all the set-up'
REAL_HOME=$HOME
. "$(dirname "$0")/lib.sh"

test_expect_success 'install into a venv whose path has a blank' '
	python3 -m venv "my venv" &&
	HOME=$REAL_HOME "my venv/bin/python" -m pip install -q "$ROOT" &&
	FLUX_MODPROBE_PATH_APPEND="$PWD/my venv/etc/flux/modprobe" &&
	PATH=$(dirname "$(command -v flux)"):/usr/bin:/bin && unset PYTHONPATH
'
test_expect_success 'the module, both plugins and the command come from it' '
	flux start $OURS flux topo doctor >out &&
	test $(grep -c "^ok.*/my venv/" out) = 3
'
test_expect_success 'a job with options runs in a nested instance' '
	flux start $OURS flux alloc -n1 flux run --topo-membind printenv FLUX_TOPO_CPUS </dev/null >out &&
	grep "^[0-9]" out
'
test_expect_success 'a broker that was started without it can be switched to it, and back' '
	env -u FLUX_MODPROBE_PATH_APPEND flux start sh -ec "
		\"my venv/bin/flux-topo\" switch sched-topo
		flux module list -l | grep \"sched-topo.*my venv\"
		\"my venv/bin/flux-topo\" switch sched-simple"
'
test_expect_success 'the demo uses a real instance' '
	"my venv/bin/flux-topo" demo --json >out &&
	jq -e ".driver == \"a real Flux instance\"" out &&
	jq -e "[.jobs[] | .lowest.distance - .ours.distance] | add > 0" out
'
test_done
