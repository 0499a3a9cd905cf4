#!/bin/sh
test_description='the topology files of the config are read where a file server may hang'
. "$(dirname "$0")/lib.sh"
pose_as cpu8

test_expect_success 'a file that hangs at loading stops no job, and is used once it answers' '
	mkdir server && cp "$T/scripts/hanging_server.py" server/sitecustomize.py &&
	echo "<topology><object" >server/node.conf && touch server/hangs && cat >hang.sh <<-\EOF &&
	set -e
	problems() { flux topo status --json | jq -r ".problems[].text"; }
	flux run -o cpu-affinity=off --topo-locality=numa true
	problems | grep "node.conf.*has not answered"
	rm server/hangs
	while problems | grep "has not answered"; do sleep 0.2; done
	problems | grep "node.conf.*without topology"
	EOF
	PYTHONPATH=$PWD/server timeout 60 flux start $OURS \
		--conf="sched-topo.topology=[{\"path\": \"$PWD/server/node.conf\"}]" sh hang.sh
'
test_expect_success 'a reload reads a file once, and is refused if a new file hangs' '
	cat >>server/sitecustomize.py <<-\EOF &&
	import sys
	def count(event, args):
	    if event == "open" and str(args[0]).endswith("good.conf"):
	        print(file=open(os.path.join(HERE, "opened"), "a"), flush=True)
	sys.addaudithook(count)
	EOF
	cp "$FLUX_HWLOC_XMLFILE" server/good.conf && cat >reload.sh <<-\EOF &&
	set -e
	use() { flux config get | jq ".\"sched-topo\".topology = [{path: \"$PWD/server/$1\"}]" | flux config load; }
	use good.conf
	test $(wc -l <server/opened) = 1
	touch server/hangs
	use node.conf 2>refusal &
	timeout 4 flux run -o cpu-affinity=off true
	if wait $!; then exit 1; fi
	grep "node.conf.*has not answered" refusal
	EOF
	PYTHONPATH=$PWD/server timeout 60 flux start $OURS sh reload.sh
'
test_done
