#!/bin/sh
test_description='after pip install, one variable is all the set-up'
REAL_HOME=$HOME
. "$(dirname "$0")/lib.sh"

test_expect_success 'install into a venv whose path has a blank' '
	python3 -m venv "my venv" &&
	HOME=$REAL_HOME "my venv/bin/python" -m pip install -q --no-compile "$ROOT" &&
	FLUX_MODPROBE_PATH_APPEND="$PWD/my venv/etc/flux/modprobe" &&
	PATH=$(dirname "$(command -v flux)"):/usr/bin:/bin && unset PYTHONPATH
'
test_expect_success 'the module, both plugins and the command come from it' '
	flux start $OURS flux topo doctor >out &&
	test $(grep -c "^ok.*/my venv/" out) = 3
'
test_expect_success 'flux help lists it, and --version is that of the package' '
	flux start $OURS flux help 2>&1 | grep "^ *topo " &&
	prints "flux-topo $("my venv/bin/python" -m pip show fluxsched-py | sed -n "s/^Version: //p")" \
		flux start $OURS flux topo --version
'
command -v man >/dev/null && test_set_prereq MAN
test_expect_success MAN 'each command has a man page with its options, where man finds it' '
	"my venv/bin/flux-topo" --help | sed -n "s/^    \([a-z]\+\( [a-z]\+\)\?\)\(  .*\)\?$/\1/p" >commands &&
	grep -x "network import" commands && cat >pages <<-\EOF &&
	FLUX_IGNORE_NO_DOCS=1 flux help topo | grep "flux-topo-why *(1)" || exit
	manpath -q | grep /usr/share/man || exit
	while read -r name; do
		MANWIDTH=200 man flux-topo-$(echo $name | tr " " -) >page || exit
		for option in $(flux topo $name --help | grep -o "^  --[a-z-]*"); do
			grep -q -e "$option" page || exit
		done
	done <commands
	EOF
	flux start $OURS sh pages
'
test_expect_success 'bash completes commands, options and their values' '
	cat >complete <<-\EOF &&
	_flux_core() { COMPREPLY=(theirs); }
	. "my venv/share/bash-completion/completions/flux-topo"
	COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
	$(complete -p $1 | sed "s/.*-F \([^ ]*\).*/\1/") && echo "${COMPREPLY[*]}"
	EOF
	prints "explain export" bash complete flux topo ex &&
	prints --topo-omp bash complete flux-topo explain -g1 --topo-o &&
	prints import bash complete flux topo network im &&
	prints hwloc bash complete flux topo show --gpu-order h &&
	prints theirs bash complete flux jobs -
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
