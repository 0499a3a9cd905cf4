#!/bin/sh
test_description='flux topo metrics, with a real Prometheus on loopback'
. "$(dirname "$0")/lib.sh"
test_under_flux 4 fake:gpu4

command -v prometheus >/dev/null && command -v promtool >/dev/null && test_set_prereq PROMETHEUS

# value SERIES COMMAND...: the value of one series, in what the command prints.
value() {
	series=$1
	shift
	"$@" | awk -v series="flux_topo_$series " 'index($0, series) == 1 { print $NF + 0 }'
}

scrape() {
	python3 -c "
import sys, urllib.request as r
sys.stdout.buffer.write(r.build_opener(r.ProxyHandler({})).open('$url', timeout=30).read())"
}

# background NAME COMMAND...: run it until this script ends, however that is. Its output is in NAME.log.
background() {
	log=$1.log
	shift
	setpriv --pdeathsig TERM "$@" >"$log" 2>&1 </dev/null &
}

# found PATTERN FILE: wait for a line that matches, and print the part that does.
found() {
	eventually 1 grep -c -m1 -e "$1" "$2" >&2 && grep -m1 -o -e "$1" "$2"
}

warnings() {
	scrape >/dev/null && grep -c "private mode" exporter.log
}

# panel FILTER: a jq filter on what all queries of the dashboard give.
panel() {
	python3 "$T/scripts/dashboard.py" dashboard.json "$prometheus" >panels.json 2>why &&
	jq -c "$1" panels.json || cat why
}

cat >quotas.toml <<EOF
[sched-topo.quotas]
ours = {users = [$(id -u)], gpus = {"*" = 20}}
default = {gpus = 1}
EOF

test_expect_success 'a server starts on loopback, and says where' '
	background exporter flux-topo metrics --listen 0 &&
	url=$(found "http://127\.0\.0\.1:[0-9]*/metrics" exporter.log) && prints 1 value up scrape &&
	address=${url#http://} && address=${address%/*}
'
test_expect_success 'a bad address, or one in use, is refused' '
	refused "cannot listen on 127.0.0.1 port .*in use" flux topo metrics --listen $address &&
	refused "takes PORT" flux topo metrics --listen 70000
'
test_expect_success PROMETHEUS 'Prometheus scrapes it' '
	cat >prometheus.yml <<-EOF &&
	global: {scrape_interval: 1s}
	scrape_configs: [{job_name: flux, static_configs: [{targets: ["$address"]}]}]
	EOF
	background prometheus prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
		--web.listen-address=127.0.0.1:0 &&
	prometheus=$(found "Listening on. address=127\.0\.0\.1:[1-9][0-9]*" prometheus.log) &&
	prometheus=${prometheus#*=} && flux topo metrics --dashboard >dashboard.json &&
	eventually 1 sh -c "promtool query instant http://$prometheus flux_topo_up | grep -c \"=> 1\""
'
test_expect_success 'the figures are those of the jobs' '
	configure <quotas.toml &&
	for n in 1 2; do flux topo drain 3 gpu:3 && flux topo undrain 3 gpu:3 || return; done &&
	flux topo drain 3 gpu:3 && held -N3 -t 1h --requires=-rank:3 && held -c8 --topo-near=cuda0 &&
	held -n3 -c1 -g1 && hold --cc=1-3 -g1 &&
	eventually 3 value "pending_jobs{queue=\"(no queue)\",reason=\"too few GPUs\"}" flux topo metrics &&
	flux topo metrics >out &&
	prints 15 value "gpus{state=\"used\"}" cat out &&
	prints 1 value "gpus{state=\"unavailable\"}" cat out &&
	prints 2 value "jobs_started_total{placement=\"best\"}" cat out &&
	prints 1 value "jobs_started_total{placement=\"short_on_nodes\"}" cat out &&
	prints 15 value "quota_model_used_gpus{model=\"*\",quota=\"ours\"}" cat out &&
	prints 3 value "quota_jobs{quota=\"ours\",state=\"waiting\"}" cat out &&
	test "$(value pause_seconds_count cat out)" -gt 5 &&
	flux topo metrics --json | jq -e ".[] | select(.name == \"flux_topo_running_jobs\").value == 3"
'
test_expect_success PROMETHEUS 'promtool accepts them, printed and served' '
	promtool check metrics <out && scrape >served && promtool check metrics <served
'
test_expect_success PROMETHEUS 'the alerts fire when they should, and name only metrics that exist' '
	flux topo metrics --alerts >alerts.yml && promtool check rules alerts.yml &&
	cp "$T/scripts/alerts-test.yml" . && promtool test rules alerts-test.yml &&
	grep -o "flux_topo_[a-z_]*" alerts.yml | sort -u >named &&
	sed "s/[{ ].*//" out | sort -u | comm -23 named - >missing && test_must_be_empty missing &&
	grep -F "pause_seconds_bucket{le=\"1.0\"}" out
'
test_expect_success 'the doctor finds that the quotas exceed the cluster' '
	flux topo doctor >findings &&
	grep "add up to 21 GPUs, but the cluster has 16" findings &&
	grep "add up to 20 GPUs of .*, but the cluster has 16" findings
'
test_expect_success PROMETHEUS 'every query of the dashboard gives numbers, and the right ones' '
	eventually "{\"too few GPUs\":3}" panel ".\"Pending jobs by reason\"[0]" &&
	prints "[0.9375,3]" panel "[.\"GPUs in use\", .\"Running jobs\" | .[0][]]" &&
	prints "{\"gpu:3 fake3\":1}" panel ".\"Drained devices\"[0]" &&
	prints "[0.75,3]" panel "[.\"Use of quotas\"[0].ours, .\"Repeat offenders\"[0].fake3]" &&
	prints 33 panel ".\"Locality reached\"[0].short_on_nodes * 100 | round"
'
test_expect_success 'the server outlives the scheduler' '
	flux module remove sched-topo && eventually 0 value up scrape &&
	grep "not loaded" exporter.log && refused "not loaded" flux topo metrics &&
	flux module load sched-topo && eventually 3 value running_jobs scrape
'
test_expect_success 'in private mode a guest gets nothing about others, and the owner a warning' '
	prints 3 value running_jobs as_guest flux topo metrics &&
	printf "[access]\nprivate-mode = true\n" | cat quotas.toml - | configure &&
	as_guest flux topo metrics >out && prints 1 value "quota_gpus{quota=\"default\"}" cat out &&
	prints 15 value "gpus{state=\"used\"}" cat out &&
	! grep -v -e "^#" -e "quota=.default" out | grep -e _jobs -e wait -e pause -e quota &&
	eventually 1 warnings
'
test_expect_success 'nothing went wrong' 'end_all && no_errors_logged && ! grep Traceback exporter.log'
test_done
