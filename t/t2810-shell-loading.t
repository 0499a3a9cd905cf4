#!/bin/sh
test_description='the shell plugins load for every job on every rank, or the job does not run'
. "$(dirname "$0")/lib.sh"
. "$T/scripts/tasks.sh"
pose_as gpu4
test_under_flux 2

BARE="--env=-* -o cpu-affinity=off"
SHARE="$BARE -S topo.gpu-share=1/2"
GPU="/usr/bin/printenv CUDA_VISIBLE_DEVICES"
STOCK=$(flux config builtin shell_initrc)

hooked() {
	flux exec -r $1 flux getattr conf.shell_initrc
}

# dies PATTERN COMMAND...: the job's shell ends it, and says that.
dies() {
	pattern=$1
	shift
	! "$@" 2>said && grep "job.exception.*$pattern" said
}

on_rank_1() {
	flux python -c "import flux, sys; flux.Flux().rpc(*sys.argv[1:], nodeid=1).get()" "$@"
}

test_expect_success 'a share has its GPU with no environment and no CLI plugin' '
	prints 1 env -u FLUX_CLI_PLUGINPATH -u FLUX_SHELL_RC_PATH flux run $SHARE $GPU &&
	prints 1 flux run $SHARE -o gpu-affinity=off --env=CUDA_VISIBLE_DEVICES=-1 $GPU
'
test_expect_success 'so has a job inside an instance that holds one' '
	flux batch -n1 $SHARE --env=PATH="$PATH" --error=err --output=out --wrap flux run $SHARE $GPU >id &&
	flux job status $(cat id) && prints 1 cat out
'
test_expect_success 'tasks are bound beside their GPUs with no environment' '
	prints "24-27,88-91 0;8-11,72-75 1" tasks --env=-* --env=PATH=/bin -n2 -c4 -g1 $DRY --topo-bind
'
test_expect_success 'each plugin loads once, beside those of Flux and of the job' '
	mkdir rc && echo "shell.setenv (\"MINE\", \"yes\")" >rc/mine.lua &&
	echo "error \"another release\"" >rc/sched-topo.lua &&
	prints yes flux run -o cpu-affinity=off -o verbose=2 \
		--env=FLUX_SHELL_RC_PATH="$PWD/rc:$FLUX_SHELL_RC_PATH" printenv MINE 2>log &&
	prints 1 grep -c "trying to load .*/sched-topo.lua" log &&
	grep "trying to load $(dirname $STOCK)/lua.d/openmpi.lua" log
'
test_expect_success 'a job that needs the plugin may not replace the initrc' '
	refused "topo.gpu-share.*userrc" flux run $SHARE -o initrc=/dev/null true &&
	flux run --dry-run $SHARE true | jq ".attributes.system.shell.options.initrc = \"/dev/null\"" >spec &&
	id=$(flux job submit --flags=novalidate spec) &&
	flux job wait-event -t 30 $id exception | grep "topo.gpu-share.*userrc"
'
test_expect_success 'memory binding that nothing would carry out fails the job' '
	dies "membind.*--topo-membind" env -u FLUX_CLI_PLUGINPATH flux run $BARE -S topo.membind=1 true
'
test_expect_success 'a broker that lacks the plugins is sent them, and keeps the initrc of the site' '
	echo "shell.setenv (\"SITE\", \"yes\")" >site.lua &&
	flux exec -r 1 flux setattr conf.shell_initrc "$PWD/site.lua" &&
	flux module reload sched-topo &&
	prints "1 yes" flux run $SHARE --requires=rank:1 /bin/sh -c "echo \$CUDA_VISIBLE_DEVICES \$SITE"
'
test_expect_success 'a node without the installation uses its copy' '
	printf /no/such/folder >$(dirname $(hooked 1))/home &&
	prints "1 1" sh -c "flux run $SHARE -N2 -n2 $GPU | xargs"
'
test_expect_success 'an error in the plugin fails the jobs that depend on it, and no others' '
	rm $(dirname $(hooked 1))/lua.d/sched-topo/divide.lua &&
	for needs in "$SHARE" "$BARE --topo-bind" "$BARE -g1" "$BARE -N2 -n2"; do
		requires=--requires=rank:1 && case $needs in *-N2*) requires= ;; esac &&
		dies "divide.lua.*reinstall" flux run $needs $requires /bin/true || return
	done &&
	flux run $BARE --requires=rank:1 /bin/true
'
test_expect_success 'a rank that cannot be given them gets no job until it can' '
	flux exec -r 1 flux setattr conf.shell_initrc $STOCK &&
	on_rank_1 module.remove "{\"name\": \"rexec\"}" && flux module reload sched-topo &&
	eventually 1 topo_status ".problems[] | select(.text | test(\"our plugins\")) | .ranks" &&
	id=$(flux submit $SHARE --requires=rank:1 $GPU) &&
	flux run $BARE /bin/true && prints SCHED states $id &&
	on_rank_1 module.load "{\"path\": \"rexec\", \"args\": []}" &&
	starts $id && prints 1 flux job attach $id
'
test_done
