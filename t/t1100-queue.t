#!/bin/sh
test_description='backfill, reasons, estimates, locality and live policy'
. "$(dirname "$0")/lib.sh"
test_under_flux 2 fake:gpu4

estimate() {
	flux jobs --json "$1" | jq ".annotations.sched.t_estimate // 0 | floor"
}

expiration() {
	flux job info "$1" R | jq ".execution.expiration | floor"
}

test_expect_success 'GPUs are listed, and a job gets cores beside its GPU' '
	prints 8 flux resource list -s free -no {ngpus} &&
	id=$(held -c8 -g1) && prints "rank0/core[8-15],gpu1" where $id && end $id
'
test_expect_success 'a blocked job has a reason and an estimate' '
	running=$(held -N2 -n2 -c60 -t 1h) && head=$(hold -N2 -t 1h) &&
	eventually "too few resources: nodes" reason $head &&
	prints $(expiration $running) estimate $head
'
test_expect_success 'a short job passes it, and a long one is told whom it would delay' '
	short=$(held -t 30m) && long=$(hold -t 2h) &&
	eventually "would delay $head" reason $long && end $short
'
test_expect_success 'a longer duration replans, and survives a reload' '
	flux update --wait $running duration=3h && starts $long &&
	prints "" reason $long &&
	eventually $(expiration $running) estimate $head &&
	flux module reload sched-topo &&
	eventually $(expiration $running) estimate $head &&
	held -t 150m
'
test_expect_success 'a displaced or held job keeps no estimate' '
	urgent=$(hold -N2 -t 1h --urgency=20) &&
	eventually $(expiration $running) estimate $urgent && eventually 0 estimate $head &&
	flux job urgency $urgent hold &&
	eventually $(expiration $running) estimate $head && eventually 0 estimate $urgent &&
	end_all
'
test_expect_success 'a strict job waits for locality, and topo.wait gives up on it' '
	busy=$(held -N2 -n2 -c32 --topo-locality=spread -t 1h) &&
	strict=$(hold -c8 -g1 --topo-locality=ideal -t 1h) &&
	eventually "locality: enough is free, but not ideal" reason $strict &&
	patient=$(held -c8 -g1 --topo-wait=1s -t 10m) &&
	prints true record $patient ".groups[0] | .cost.reach > .ideal.reach" &&
	end $busy && starts $strict && prints 10 record $strict ".groups[0].cost.reach" && end_all
'
test_expect_success 'what can never be met is refused at once' '
	refused "NUMA node" flux run -c9 --topo-locality=numa true &&
	refused "mlx6" flux run --topo-near="mlx6_*" true
'
test_expect_success 'whole NUMA nodes and sockets in a shape' '
	id=$(held --flags=novalidate --resources-shape="slot/numa{x}") &&
	prints 8 field ncores $id &&
	id=$(held --flags=novalidate --resources-shape="slot/socket{x}") &&
	prints 32 field ncores $id && end_all
'
test_expect_success 'every submitting command has the options, and refuses typos' '
	for command in run submit batch alloc; do
		flux $command --help | grep -e --topo-locality &&
		refused "did you mean .numa." flux $command -n1 --topo-locality=nuam $(
			test $command = batch && echo --wrap) true || return
	done &&
	refused "did you mean .topo.locality." flux run -S topo.localty=numa true &&
	refused ambiguous flux run --topo-mem=16 true
'
test_expect_success 'the options reach the jobspec by every way to submit' '
	near() { jq -rs "[.[].attributes.system.topo.near] | join(\" \")"; } &&
	hold --cc=1-2 &&
	hold --cc=1-2 --topo-near=gpu --topo-near=nic | xargs -I@ flux job info @ jobspec |
		prints "gpu,nic gpu,nic" near &&
	flux job info $(flux bulksubmit --topo-near=gpu --urgency=0 true ::: a) jobspec | prints gpu near &&
	printf "#!/bin/sh\n# flux: --topo-near=gpu\ntrue\n" | flux batch -n1 --dry-run | prints gpu near &&
	flux python -c "
from flux.job import JobspecV1
print(JobspecV1.from_submit([\"true\"], topo_near=\"gpu\").dumps())" | prints gpu near && end_all
'
test_expect_success 'policy is applied live, and a bad table leaves the old one' '
	printf "[sched-topo]\nreserve-cores = 4\n" | configure &&
	printf "[sched-topo]\nnode-order = \"pakc\"\n" | refused sched-topo.node-order configure &&
	id=$(held -N1) && prints 60 field ncores $id && end $id
'
test_expect_success 'flux config reload reads the file again' '
	mkdir conf && echo "[sched-topo]" >conf/sched.toml &&
	pose_as gpu4 &&
	flux start $OURS --config-path="$PWD/conf" sh -c "
		echo reserve-cores = 2 >>conf/sched.toml && flux config reload &&
		flux topo status -no {total_cores}" >out &&
	prints 62 cat out
'
test_expect_success 'each queue has its own default locality' '
	configure <<-EOF &&
	[queues.tight]
	[queues.loose]
	[sched-topo.queues.tight]
	locality = "numa"
	EOF
	flux queue start --quiet --all &&
	refused "NUMA node" flux run -q tight -c9 true &&
	held -q loose -c9 && end_all
'
test_expect_success 'nothing is left over' 'all_free && no_errors_logged'
test_done
