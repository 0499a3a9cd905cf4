#!/bin/sh
test_description='the record of failures, with brokers that die and come back'
. "$(dirname "$0")/lib.sh"

# A broker can start again only if it finds the others by a config. Sockets need a short path.
if test -z "$TEST_UNDER_FLUX_ACTIVE"; then
	export CLUSTER="$(mktemp -d)"
	flux keygen "$CLUSTER/cert" && cat >"$CLUSTER/cluster.toml" <<-EOF
	[bootstrap]
	curve_cert = "$CLUSTER/cert"
	default_bind = "ipc://$CLUSTER/%h"
	default_connect = "ipc://$CLUSTER/%h"
	hosts = [{host = "n[0-2]"}]
	[resource]
	noverify = true
	config = [{hosts = "n[0-2]", cores = "0-63", gpus = "0-3"}]
	EOF
fi
pose_as gpu4
test_under_flux 3 full --test-hosts='n[0-2]' --test-exit-mode=leader --test-exit-timeout=0 \
	--conf="$CLUSTER/cluster.toml" -Sbroker.module-nopanic=1
cleanup "rm -rf '$CLUSTER'"

# broker kill|run RANK
broker() {
	flux python -c "
import flux
flux.Flux('$FLUX_START_URI').rpc('start.$1', {'rank': $2, 'signum': 9}).get()"
}

# The causes of some nodes' failures, with a + after one that lasts.
causes() {
	flux topo failures --json "$@" |
		jq -r '[.failures[] | .cause + if .end then "" else "+" end] | join(" ")'
}
SMALL="flux run -N1 -o cpu-affinity=off flux getattr rank"

test_expect_success 'nothing is stored until a node fails' '
	test_must_fail flux kvs dir sched-topo.failures && broker kill 1 && eventually lost+ causes &&
	eventually 1 sh -c "flux kvs dir -w0 sched-topo.failures | grep -c lost"
'
test_expect_success 'a module that was killed counts nothing twice, and misses nothing' '
	kill -KILL $(pgrep -P $(flux getattr broker.pid) -f "exec.*sched-topo") &&
	eventually "" scheduler && broker run 1 &&
	flux resource drain 2 Xid 79 && flux resource undrain 2 &&
	flux resource drain 2 planned BIOS upgrade && broker kill 2 &&
	flux module load sched-topo && eventually "lost drained" causes &&
	eventually 1 sh -c "flux kvs dir -w0 sched-topo.failures | grep -c planned" &&
	broker run 2 && flux resource undrain 2
'
test_expect_success 'a repeat offender is named' '
	flux topo drain n1 gpu:2 ECC && flux topo undrain n1 gpu:2 && flux resource drain n1 fan &&
	eventually "lost device drained+" causes n1 && flux resource undrain n1 &&
	flux topo status | grep "^n1  *3 .*drained (fan)" &&
	flux topo doctor | grep "warning *failures *n1 has failed 3 times in 30 days" &&
	as_guest flux topo metrics | grep -x "flux_topo_node_failures{host=\"n1\"} 3.0"
'
test_expect_success 'a small job takes the node that was repaired last, in a nested instance too' '
	eventually 3 topo_status ".groups[0].up" && prints 1 $SMALL &&
	flux alloc -N3 -o cpu-affinity=off $SMALL </dev/null | grep "^1"
'
test_expect_success 'the owner can clear the record of a node for good' '
	refused "only the instance owner" as_guest flux topo failures --clear n1 &&
	flux topo failures --clear n1 && flux module reload sched-topo &&
	prints drained causes && prints 2 $SMALL && no_errors_logged
'
test_expect_success 'the record outlasts a restart of the instance, which is no failure' '
	mkdir state &&
	flux start -s2 $OURS -Sstatedir="$PWD/state" flux resource drain 0 fan &&
	flux start -s2 $OURS -Sstatedir="$PWD/state" \
		sh -c "flux resource undrain 0 && flux topo failures -no \"{rank} {reason} {out_for}\"" >out &&
	grep -x "0 fan [0-9]*s" out && test $(wc -l <out) = 1
'
test_done
