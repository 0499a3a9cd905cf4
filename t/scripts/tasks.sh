# Sourced by the tests of what tasks get.
# On gpu4, GPUs 0 to 3 are on NUMA nodes 3, 1, 7 and 5, of 8 cores each. Core n has CPU n+64 too.
# hwloc's tree order is 1, 0, 3, 2.

DRY="-o cpu-affinity=dry-run"
BIND="$DRY,per-task -o gpu-affinity=per-task"

# Print "CPUS GPUS" for each task: where the shell would bind it, and what it would see.
tasks() {
	flux run -l "$@" sh -c 'echo gpus=$CUDA_VISIBLE_DEVICES' >stdout 2>stderr &&
	sed -n 's/.*task \([0-9]*\): cpus: /\1 /p' stderr | sort >cpus &&
	sed -n 's/: gpus=/ /p' stdout | sort | join cpus - | sort -n | cut -d" " -f2- | paste -sd";"
}

# Print "NUMA:VARIABLE=VALUE..." for each task, with every *_VISIBLE_DEVICES that it has.
devices() {
	flux run -l $DRY "$@" sh -c \
		'echo $FLUX_TOPO_NUMA:$(env | sed -n "s/^\([A-Z]*\)_VISIBLE_DEVICES/\1/p" | sort)' \
		2>stderr | sort -n | cut -d" " -f2- | paste -sd";"
}

# pose_as_edited SED_SCRIPT: pose as gpu4, changed by one of the scripts below or another.
pose_as_edited() {
	sed -e "$1" "$(xml_of gpu4)" >edited.xml &&
	export FLUX_HWLOC_XMLFILE="$PWD/edited.xml" FLUX_HWLOC_XMLFILE_NOT_THISSYSTEM=1
}
AMD='s/10de:/1002:/; s/"cuda/"opencl0d/; s/"CUDA"/"OpenCL"/'
BUS_ONLY='/name="cuda/,/<\/object>/d'

# A line to start a script with, so that it has these helpers inside another instance.
HELPERS="T='$T'; . \"\$T/scripts/tasks.sh\"; set -e"

# within [OPTION...] COMMANDS: run shell commands in a new instance; print their lines as one.
within() {
	for commands; do :; done
	printf '%s\n' "$HELPERS" "$commands" >within.sh
	left=$#
	for word; do
		shift
		left=$((left - 1))
		test $left = 0 || set -- "$@" "$word"
	done
	flux start $OURS "$@" sh within.sh </dev/null >within.out && tr -d '\r' <within.out | paste -sd"|"
}

# child OPTIONS COMMANDS: the same in an instance that `flux alloc` starts with these options.
child() {
	script=$(mktemp child.XXXXXX) && printf '%s\n' "$HELPERS" "$2" >"$script" &&
	flux alloc -o cpu-affinity=off $1 sh "$script" </dev/null >"$script.out" &&
	tr -d '\r' <"$script.out" | paste -sd"|"
}
