#!/bin/sh
test_description='jobs on a network: rank order, variables, nesting and insisting'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 6 full --test-hosts='node[0-5]' --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-5]", "cores": "0-63", "gpus": "0-3"}]'
. "$T/scripts/tasks.sh"

OFF="-o cpu-affinity=off"
NAMED="-Shostname={{node.name}}" # an inner broker takes the name of the node that it runs on

# wire [TOML]: use the network on standard input, from a new file.
wire() {
	file=$(mktemp "$PWD/topology.XXXXXX") && cat >"$file" &&
	printf '%s\n[[sched-topo.network]]\npath = "%s"\n' "$1" "$file" | configure
}

interleaved() {
	wire "$1" <<-EOF
	SwitchName=top Switches=odd.1,even.0
	SwitchName=odd.1 Nodes=node[1,3,5]
	SwitchName=even.0 Nodes=node[0,2,4]
	EOF
}

# each WORDS OPTION...: what each task of a job makes of some words, in task order, on one line.
# $node is the number in its host's name. Only Flux's note on uneven counts may be printed.
cat >each <<'EOF'
#!/bin/sh
words=$1
shift
flux run -l -o cpu-affinity=off "$@" sh -c \
	"node=\$(flux getattr hostname | tr -d a-z); echo $words" \
	>each.out 2>each.err || { cat each.err >&2; exit 1; }
! grep -v "adjusted cores" each.err >&2 && sort -n each.out | cut -d" " -f2- | paste -sd" "
EOF
chmod +x each
NODE='$node'
PLACE='$node:${FLUX_TOPO_NETWORK-unset}'
SEGMENT='$node:${FLUX_TOPO_SEGMENT-unset}'

nodes_of() {
	./each "$NODE" "$@"
}

# in_batch OPTIONS COMMAND...: what a command prints inside `flux batch`.
in_batch() {
	options=$1
	shift
	{ echo "#!/bin/sh" && printf "'%s' " "$@"; } >batch.sh && rm -f batch.out &&
	flux batch $OFF --broker-opts=$NAMED $options --output=batch.out batch.sh >batch.id &&
	flux job status $(cat batch.id) && cat batch.out
}

test_expect_success 'without a network, tasks keep their order and get no variable' '
	prints "0:unset 1:unset 2:unset" ./each "$PLACE" -N3 --requires=rank:0-2 \
		--env=FLUX_TOPO_NETWORK=stale &&
	refused "need a network" flux run -N2 --topo-switches=1 true
'
test_expect_success 'a segment spans the leaves of its block, and its tasks are consecutive' '
	wire <<-EOF &&
	BlockName=even Nodes=node[0,2,4]
	BlockName=odd Nodes=node[1,3,5]
	SwitchName=a Nodes=node[0,4]
	SwitchName=b Nodes=node[1-2]
	SwitchName=c Nodes=node[3,5]
	SwitchName=top Switches=a,b,c
	EOF
	prints "0:0 4:0 2:0 1:1 3:1 5:1" ./each "$SEGMENT" -N6 --topo-segment=3
'
test_expect_success 'consecutive tasks are in one leaf, and task 0 is on the first host' '
	interleaved &&
	prints "0:top/even.0 2:top/even.0 4:top/even.0 1:top/odd.1 3:top/odd.1 5:top/odd.1" \
		./each "$PLACE" -N6 &&
	record $(flux job last) . | python3 "$T/scripts/validate.py" topo-record &&
	prints "1 1 3 3 2 2" nodes_of -N3 -n6 --requires=rank:1-3
'
test_expect_success 'PMI tells the tasks the same' '
	flux run $OFF -N6 -n12 flux pmi get PMI_process_mapping >out &&
	prints "(vector,(0,1,2),(2,1,2),(4,1,2),(1,1,2),(3,1,2),(5,1,2))" sed "s/^[0-9]*: //" out
'
test_expect_success 'flux topo job shows the domains, their hosts and their tasks' '
	flux topo job $(flux job last) >out && cat out &&
	grep "^network  *1 spine, 2 leaves, as on an idle cluster" out &&
	grep "^top/even.0  *node\[0,2,4\]  *0,2,4  *0-5$" out && ! grep ^note out &&
	flux topo job --json $(flux job last) >out &&
	prints "6-11 0-5" jq -r "[.network.groups[].tasks] | join(\" \")" out
'
for shape in "-N5 -n7" "-N6 -n9 -x" "-N4 --tasks-per-node=2" "-n9 -c30"; do
	test_expect_success "with $shape, each node has as many tasks as Flux gives it" '
		nodes_of $shape >ours && ranks=$(field ranks $(flux job last)) &&
		test $(xargs -n1 <ours | awk "{ print \$1 % 2 }" | uniq | wc -l) = 2 &&
		prints "$(xargs -n1 <ours | sort -n | xargs)" \
			nodes_of $shape --requires=rank:$ranks --taskmap=block
	'
done
test_expect_success 'each task is bound to its own slot, on nodes that differ' '
	held -n2 -c8 -g1 --requires=rank:1 &&
	tasks -N3 -n6 -g1 --requires=rank:0-2 $BIND --taskmap=block | tr ";" "\n" >in-order &&
	test $(paste -d";" - - <in-order | sort -u | wc -l) = 2 &&
	prints "$(for n in 1 2 5 6 3 4; do sed -n ${n}p in-order; done | paste -sd";")" \
		tasks -N3 -n6 -g1 --requires=rank:0-2 $BIND &&
	end_all
'
test_expect_success 'a task map of the user wins' '
	prints "0 1 2 3 4 5" nodes_of -N6 --taskmap=block &&
	flux topo job $(flux job last) | grep "^note .*not in network order" &&
	prints "0 1 2 0 1 2" nodes_of -N3 -n6 --requires=rank:0-2 --taskmap=cyclic &&
	flux topo job $(flux job last) | grep "^DOMAIN  *HOSTS  *RANKS$" &&
	prints "2:top/even.0 1:top/odd.1 0:top/even.0" ./each "$PLACE" -N3 --requires=rank:0-2 \
		--taskmap="manual:2;1;0"
'
test_expect_success 'where the order is right already, no map is set' '
	echo "shell.log (\"map \" .. type (shell.options.taskmap))" >look.lua &&
	flux run $OFF -N3 --requires=rank:0,2,3 -o userrc="$PWD/look.lua" true 2>&1 | grep "map nil" &&
	flux run $OFF -N3 --requires=rank:0,1,2 -o userrc="$PWD/look.lua" true 2>&1 | grep "map table"
'
test_expect_success 'inside flux batch, brokers keep their order and tasks follow the network' '
	prints "1:top/odd.1 3:top/odd.1 2:top/even.0 4:top/even.0" \
		in_batch "-N4 --requires=rank:1-4" ./each "$PLACE" -N4 &&
	prints "[[0,4,1,1]]" flux job taskmap $(cat batch.id)
'
test_expect_success 'so they do two levels down, after a reload of the scheduler there' '
	prints "2:top/even.0 4:top/even.0 3:top/odd.1" in_batch "-N4 --requires=rank:1-4" \
		flux run $OFF -N3 --requires=rank:1-3 flux start $NAMED \
		sh -c "flux module reload sched-topo && ./each \"\$0\" -N3" "$PLACE"
'
test_expect_success 'an instance whose brokers are in another order knows where each is' '
	prints "3:top/odd.1 1:top/odd.1 2:top/even.0" flux run $OFF -N3 --requires=rank:1-3 \
		--taskmap="manual:2;1;0" flux start $NAMED ./each "$PLACE" -N3 &&
	prints "1:top/odd.1 3:top/odd.1 2:top/even.0" flux run $OFF -N3 --requires=rank:1-3 \
		sh -c "exec flux start $NAMED ./each \"\$0\" -N3" "$PLACE"
'
test_expect_success 'a stock scheduler inside passes on no stale place' '
	prints "0:unset 1:unset 2:unset" \
		in_batch "-N3 --requires=rank:0-2 --conf=modules.alternatives.sched=sched-simple" \
		./each "$PLACE" -N3
'
test_expect_success 'upper levels are kept together too; odd names and unlisted nodes work' '
	wire <<-"EOF" &&
	SwitchName=top Switches=s0,a/b%
	SwitchName=s0 Switches=l0,l1
	SwitchName=l0 Nodes=node0
	SwitchName=l1 Nodes=node[2,4]
	SwitchName=a/b% Nodes=node[1,5]
	EOF
	prints "0:top/s0/l0 2:top/s0/l1 4:top/s0/l1 1:top/a%2Fb%25 5:top/a%2Fb%25 3:" \
		./each "$PLACE" -N6
'
test_expect_success 'a resource named network keeps its variable, and the job is told' '
	interleaved "[[sched-topo.pools]]
	type = \"network\"
	count = 5" &&
	flux run $OFF --topo-gres=network:2 printenv FLUX_TOPO_NETWORK >out 2>err &&
	prints 2 cat out && grep "FLUX_TOPO_NETWORK holds the site" err
'
test_expect_success 'segments are consecutive, and numbered in task order' '
	interleaved &&
	prints "0:0 0:0 2:0 2:0 1:1 1:1 3:1 3:1" \
		./each "$SEGMENT" -N4 -n8 --topo-segment=2 --requires=rank:0-3 &&
	flux topo job $(flux job last) | grep "^segments  *of 2 nodes" &&
	record $(flux job last) . | python3 "$T/scripts/validate.py" topo-record &&
	prints "0:0 1:1 2:0 3:1" ./each "$SEGMENT" -N4 --topo-segment=2 --requires=rank:0-3 \
		--taskmap=block &&
	prints "0:unset 2:unset" ./each "$SEGMENT" -N2 --topo-segment=4 --requires=rank:0,2 \
		--env=FLUX_TOPO_SEGMENT=7
'
test_expect_success 'the segments of a batch job hold for a job inside' '
	in_batch "-N4 --topo-segment=2" ./each "\$((node % 2)):\$FLUX_TOPO_SEGMENT" \
		-N4 --topo-segment=2 >out &&
	grep -x -e "0:0 0:0 1:1 1:1" -e "1:0 1:0 0:1 0:1" out
'
test_expect_success 'what can never be met is refused, with the largest domain' '
	refused "largest.*\(even.0\|odd.1\)" flux run -N4 --topo-switches=1 true &&
	refused "largest.*\(even.0\|odd.1\)" flux run -N4 --topo-within=leaf true &&
	refused "largest.*\(even.0\|odd.1\)" flux topo explain -N4 --topo-segment=4 &&
	refused "does not divide" flux run -N3 --topo-segment=2 true &&
	refused "add -N" flux run -n4 --topo-segment=2 true &&
	refused "level.*rack" flux run -N2 --topo-within=rack true &&
	refused "topo.switches must be a whole number" flux run -N2 --topo-switches=few true
'
test_expect_success 'explain shows the domains beside the ideal' '
	first=$(held -N1 -t1h --requires=rank:0) && second=$(held -N1 -t2h --requires=rank:1) &&
	flux topo explain -N3 >out && cat out &&
	grep "^network  *1 spine, 2 leaves; on an idle cluster, 1 spine, 1 leaf$" out &&
	flux topo explain -N2 --topo-within=leaf | grep -E "^top/(even.0 +node.2,4. +2,4|odd.1 +node.3,5. +3,5)$"
'
test_expect_success 'a job that insists waits, and says why' '
	waits=$(hold -N3 -t1h --topo-switches=1) &&
	eventually network eval "reason $waits | cut -d: -f1" &&
	flux topo why $waits >out && cat out &&
	grep "^why  *network: " out && grep "^needs .*lea" out && grep "^start .*node\[0,2,4\]" out &&
	as_guest flux topo why $waits >out && grep "^why  *network" out && ! grep ^needs out
'
test_expect_success 'short jobs pass it, and long ones keep off its leaf' '
	short=$(held -N4 -t10m) && end $short &&
	long=$(held -N2 -t5h) && prints 3,5 record $long ".network.groups[].ranks" &&
	late=$(hold -N1 -t5h) && eventually "would delay $waits" reason $late && end $late $long
'
test_expect_success 'it is an obstacle to a switch, unlike a job that only declines a default' '
	declines=$(hold --urgency=0 --topo-switches=0 --topo-within=any --topo-segment=1) &&
	refused "ask for topo.switches.*: $waits$" flux topo switch sched-simple --dry-run &&
	! grep $declines refusal && end $declines
'
test_expect_success 'it still insists after a reload and an update, and starts on one leaf' '
	flux module reload sched-topo && flux update --wait $waits duration=30m &&
	flux topo why $waits | grep "^why  *network" &&
	end $first && starts $waits && prints 0,2,4 record $waits ".network.groups[].ranks" &&
	end $waits
'
test_expect_success 'topo.wait ends the insisting' '
	held -N1 -t1h --requires=rank:0 && waits=$(hold -N3 --topo-within=leaf --topo-wait=3s) &&
	starts $waits && prints "[1,2]" record $waits .network.used &&
	flux jobs --json $waits | jq -e ".t_run - .t_submit >= 3" && end $waits
'
test_expect_success 'a job can decline the defaults of the site' '
	interleaved "[sched-topo]
	switches = 1
	within = \"leaf\"
	segment = 3" &&
	flux topo explain -N3 | grep "^why  *network" &&
	held -N3 --topo-switches=0 --topo-within=any --topo-segment=1 && end_all
'
test_expect_success EXPENSIVE 'a map that PMI could not carry is made coarser, or left out' '
	flux start $OURS --test-size=94 --test-hosts="n[0-93]" --conf=resource.noverify=true \
		--conf="resource.config=[{\"hosts\": \"n[0-93]\", \"cores\": \"0\"}]" \
		sh -ex "$T/scripts/long-maps.sh"
'
test_expect_success 'nothing is left over' '
	all_free && no_errors_logged
'
test_done
