#!/bin/sh
test_description='RFC 49 trees in R say where things are when a rank cannot'
. "$(dirname "$0")/lib.sh"

# As under an hwloc without GPU plugins: the brokers see 2 sockets of 4 cores, and no GPU.
pose_as 2x1x4
test_under_flux 3 full --conf=resource.noverify=true

# use_trees CORES JSON: give each rank these cores and two GPUs, and R these trees.
use_trees() {
	flux module remove sched-topo &&
	flux R encode -r0-2 -c"$1" -g0-1 -H "$(hostname),$(hostname),$(hostname)" |
		jq ".scheduling = {writer: \"TreePool\", children: $2}" >R.json &&
	flux resource reload --force R.json && flux module load sched-topo
}

# tree RANKS CORES GPU CORES GPU
tree() {
	echo "{ranks: \"$1\", topo: {socket: [
		{cores: \"$2\", gpus: \"$3\", memory: 8}, {cores: \"$4\", gpus: \"$5\", memory: 8}]}}"
}

# The CPUs of each task, then the GPU of each.
pairs() {
	flux run -l -N1 -n2 -c2 -g1 -o cpu-affinity=dry-run,per-task -o gpu-affinity=per-task "$@" \
		printenv CUDA_VISIBLE_DEVICES >gpus 2>shell.log &&
	{ sed -n 's/.*task \([01]\): cpus:/\1:/p' shell.log | sort; sort gpus; } |
		cut -d" " -f2 | paste -sd" "
}

ranks_of_trees='flux job info $(flux submit --wait -o cpu-affinity=off -N2 true) R |
	jq -c "[.scheduling.children[] | [.ranks, .topo.socket[0].gpus]]"'

test_expect_success 'a tree places the GPUs that hwloc does not see' '
	use_trees 0-7 "[$(tree 0-1 0-3 1 4-7 0), $(tree 2 0-3 0 4-7 1)]" &&
	prints "4-5,12-13 0-1,8-9 0 1" pairs --requires=rank:0 &&
	prints "0-1,8-9 4-5,12-13 0 1" pairs --requires=rank:2 &&
	prints "[]" topo_status .problems
'
test_expect_success 'a job gets the trees of its own ranks' '
	id=$(held -N1 --requires=rank:1) && flux job info $id R >R && end $id &&
	prints "[\"1\"]" jq -c "[.scheduling.children[].ranks]" R
'
test_expect_success 'a nested instance numbers the trees that it passes on by its own ranks' '
	flux alloc -o cpu-affinity=off -N2 --requires=rank:1-2 sh -c "$ranks_of_trees" </dev/null >out &&
	prints "[[\"0\",\"1\"],[\"1\",\"0\"]]" tr -d "\r" <out
'
test_expect_success 'with no CPU numbers, slots are in the order in which Flux deals out cores' '
	use_trees 0-9 "[$(tree 0-2 0-3 1 4-9 0)]" &&
	prints "0-1,8-9 4-5,12-13 1 0" pairs
'
test_expect_success 'a broken tree is logged once, and jobs still run' '
	use_trees 0-7 "[{ranks: \"0-2\", topo: {socket: [{cores: \"many\"}]}}]" &&
	flux run -o cpu-affinity=off -g1 true &&
	prints 1 sh -c "flux dmesg | grep -c \"bad RFC 49 topology\""
'
test_expect_success 'nothing is left over' 'all_free && no_errors_logged'
test_done
