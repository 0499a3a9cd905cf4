#!/bin/sh
test_description='the network, from files and from properties'
. "$(dirname "$0")/lib.sh"
test_under_flux 8 fake:cpu8

network() {
	flux topo network --json | jq -rc "$1"
}

# Each lowest domain as PATH=RANKS.
domains() {
	network '[.groups[] | (.path | join("/")) + "=" + .ranks] | join(" ")'
}

use() {
	for file in "$@"; do
		printf '[[sched-topo.network]]\npath = "%s"\n' "$PWD/$file"
	done | configure
}

TREE='top/even=0,2,4,6 top/odd=1,3,5,7'

test_expect_success 'with no network, the command says how to describe one' '
	refused "sched-topo.network" flux topo network && prints "[]" network .levels
'
test_expect_success 'a file is in use once the config has been loaded' '
	echo "SwitchName=even Nodes=fake[0,2,4,6]" >leaves.conf &&
	echo "SwitchName=odd Nodes=fake[1,3,5,7]" >>leaves.conf &&
	printf "Include leaves.conf\nSwitchName=top Switches=even,odd\n" >tree.conf &&
	cp tree.conf good.conf && use tree.conf && prints "$TREE" domains &&
	flux topo doctor >out && grep "^ok  *network" out
'
test_expect_success 'it shows what is free in each domain, to guests too' '
	job=$(held -N2 --requires=rank:1,3) && flux resource drain 0 &&
	eventually "top 8 7 5|even 4 3 3|odd 4 4 2" sh -c \
		"flux topo network -no \"{name} {nodes} {up} {idle}\" | paste -sd \"|\"" &&
	as_guest flux topo network --svg network.svg && grep -q "2/4 idle" network.svg &&
	flux resource undrain 0 && end $job
'
test_expect_success 'a guest may not have the files read' '
	refused "only the instance owner" as_guest flux topo network reload
'
test_expect_success 'a change to an included file alone is followed' '
	sed -i "s/0,2,4,6/0,2,4/; s/1,3,5,7/1,3,5-7/" leaves.conf && flux config reload &&
	eventually "top/even=0,2,4 top/odd=1,3,5-7" domains &&
	sed -i "s/0,2,4/0,2,4,6/; s/1,3,5-7/1,3,5,7/" leaves.conf && flux topo network reload &&
	prints "$TREE" domains && no_errors_logged
'
test_expect_success 'a config that names a bad file is refused whole' '
	printf "SwitchName=a Switches=b\nSwitchName=b Switches=a\n" >cycle.conf &&
	refused "cycle.conf:2: a cycle" use cycle.conf &&
	refused "absent.conf: No such file" use absent.conf &&
	prints "$TREE" domains && prints "" network .error
'
test_expect_success 'a file that goes bad is reported, and the old network stays' '
	echo "SwitchName=odd" >>tree.conf &&
	eventually true network ".error | test(\"tree.conf:3.*leaves.conf:2\")" &&
	flux dmesg | grep "sched-topo.err.*tree.conf:3" &&
	refused "tree.conf:3" flux topo network reload &&
	refused "error  *network.*tree.conf:3" flux topo doctor && prints "$TREE" domains
'
test_expect_success 'a load with that file costs no job, not even one that needs the network' '
	running=$(held -N8) && waits=$(hold -N2 -S topo.switches=1) &&
	flux module reload sched-topo && prints "$TREE" domains &&
	prints "RUN SCHED" states $running $waits && end $running && starts $waits && end $waits
'
test_expect_success 'the mended file is taken up' '
	sed s/top/root/ good.conf >tree.conf &&
	eventually "root/even=0,2,4,6 root/odd=1,3,5,7" domains && prints "" network .error
'
test_expect_success 'two entries give blocks and switches together' '
	printf "BlockName=b%s Nodes=fake[%s]\n" 0 0,2 1 4,6 2 1,3,5,7 >blocks.conf &&
	use blocks.conf good.conf && prints "spine leaf block" network ".levels | join(\" \")" &&
	prints "top/even/b0=0,2 top/even/b1=4,6 top/odd/b2=1,3,5,7" domains
'
test_expect_success 'an odd file works, doctor notes it, and a node in no domain runs jobs' '
	printf "SwitchName=%s Nodes=%s\n" a "fake[0-3],gone" b "fake[3-6]" >odd.conf &&
	use odd.conf && prints "a=0-3 b=4-6 =7" domains && flux topo doctor >out &&
	grep "^note.*no switch is above all" out && grep "^note.*several leaves.*fake3" out &&
	grep "^note.*not in this instance: gone" out && grep "^note.*in no leaf.*fake7" out &&
	job=$(held -N8) && end $job
'
test_expect_success 'without entries the network is gone' '
	configure </dev/null && prints "[]" network .levels && job=$(held -N8) && end $job
'
test_expect_success 'a copy that a later release stored is left alone, and reported' '
	flux kvs put sched-topo.network="{\"version\":2}" && flux module reload sched-topo &&
	use good.conf && prints "$TREE" domains && prints "{\"version\":2}" flux kvs get sched-topo.network &&
	refused "error  *stored.*later release" flux topo doctor
'
test_expect_success 'a file server that hangs stalls neither the module nor its load' '
	mkdir server && cp "$T/scripts/hanging_server.py" server/sitecustomize.py &&
	cp good.conf leaves.conf server/ && cat >hang.sh <<-\EOF &&
	set -e
	error() { flux topo network --json | jq -r .error; }
	touch server/hangs
	until error | grep "has not answered"; do timeout 4 flux run -N2 -S system.exec.test.run_duration=0.1s true; done
	flux module reload sched-topo
	flux topo network -no {name} | grep top
	error | grep "has not answered"
	flux config get | jq ".\"sched-topo\".\"queue-depth\" = 7" | flux config load
	sed -i s/top/root/ server/good.conf
	rm server/hangs
	until flux topo network -no {name} | grep root; do sleep 0.2; done
	test -z "$(error)"
	EOF
	PYTHONPATH=$PWD/server timeout 90 flux start $OURS --conf=fake-resources.nnodes=8 \
		--conf=fake-resources.hwloc-xml-path="$(xml_of cpu8)" \
		--conf="sched-topo.network=[{\"path\": \"$PWD/server/good.conf\"}]" sh hang.sh
'
test_expect_success 'levels may be properties' '
	mkdir conf && cat >conf/site.toml <<-EOF &&
	modules.alternatives.sched = "sched-topo"
	resource.noverify = true
	resource.config = [
	  {hosts = "n[0-2]", cores = "0"},
	  {hosts = "n[0,2]", properties = ["rack-a"]},
	  {hosts = "n1", properties = ["rack-b"]},
	]
	[[sched-topo.network]]
	levels = [{name = "rack", property = "rack-*"}]
	EOF
	flux start -s3 --test-hosts="n[0-2]" --config-path=conf flux topo network --json >out &&
	prints "rack-a=0,2 rack-b=1" jq -r "[.groups[] | .path[0] + \"=\" + .ranks] | join(\" \")" out
'
test_expect_success 'a nested instance ignores the files of its parent, but reads its own' '
	echo "SwitchName=first Nodes=$(hostname)" >outer.conf &&
	echo "SwitchName=own Nodes=$(hostname)" >inner.conf &&
	cat >nest.sh <<-EOF &&
	show() {
		flux alloc -n1 --conf="sched-topo.network=[{\\"path\\": \\"$PWD/\$1\\"}]" \\
			sh -c "echo bad >>outer.conf; flux topo network reload && flux topo network -no {name}"
	}
	show outer.conf && show inner.conf
	EOF
	flux start $OURS --conf="sched-topo.network=[{\"path\": \"$PWD/outer.conf\"}]" \
		sh nest.sh </dev/null >out &&
	prints "first own" paste -sd " " out
'
test_done
