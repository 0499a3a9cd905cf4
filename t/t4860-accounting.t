#!/bin/sh
test_description='beside flux-accounting, whose prefix is in FLUX_ACCOUNTING'
. "$(dirname "$0")/lib.sh"
PLUGIN=$FLUX_ACCOUNTING/lib/flux/job-manager/plugins/mf_priority.so
test -f "$PLUGIN" || { skip_all='FLUX_ACCOUNTING NAMES NO PREFIX'; test_done; }
FROBNICATORS="[\"defaults\", \"constraints\", \"$ROOT/lib/flux/fluxsched/count_cores.py\"]"
test_under_flux 4 fake:gpu4 --conf=exec.testexec.allow-guests=true \
	--conf='ingest.validator.plugins=["feasibility", "jobspec"]' \
	--conf=ingest.frobnicator.plugins="$FROBNICATORS"

alice=700001
bob=700002

# accounting COMMAND ARGUMENT...: run one of flux-accounting's commands on this test's database.
accounting() {
	FLUX_EXEC_PATH_PREPEND=$FLUX_ACCOUNTING/libexec/flux/cmd \
		PYTHONPATH=$(echo "$FLUX_ACCOUNTING"/lib/python3*/site-packages) flux "$@"
}

test_expect_success 'flux-accounting has two banks, and its plugin is loaded' '
	accounting account -p db create-db && accounting account-service -p "$PWD/db" -t &&
	accounting account add-bank root 1 &&
	for bank in vision speech; do accounting account add-bank --parent-bank=root $bank 1 || return; done &&
	accounting account add-user --username=alice --userid=$alice --bank=vision &&
	accounting account add-user --username=bob --userid=$bob --bank=speech &&
	accounting account add-user --username=bob --userid=$bob --bank=vision --max-cores=8 &&
	flux jobtap load "$PLUGIN" && accounting account-priority-update -p db
'
test_expect_success 'its limit on cores counts those that the scheduler adds' '
	echo "sched-topo.min-cores-per-gpu = 8" | configure &&
	first=$(guest_job $bob -g1 -S bank=vision) && starts $first &&
	second=$(guest_job $bob -g1 -S bank=vision) && prints DEPEND states $second &&
	! guest_job $bob -N1 -S bank=vision 2>err && grep "64 core.* greater than" err &&
	end $first && starts $second && end_all
'
test_expect_success 'a reservation for a bank takes its jobs, also where it is the default' '
	flux topo reserve class --start=now --duration=1h -N1 --banks=vision &&
	starts $(guest_job $alice --topo-reservation=class) &&
	! guest_job $bob -S bank=speech --topo-reservation=class 2>err && grep "for other users" err &&
	end_all && flux topo unreserve class
'
QUOTAS='[sched-topo]
preempt = true
preempt-grace = "2s"
quotas.vision = {banks = ["vision"], gpus = 8}
quotas.speech = {banks = ["speech"], gpus = 8}
quotas.default = {gpus = 0}'

used() {
	flux topo quota -no "{name} {used}+{borrowed}" | sort | paste -sd ,
}

test_expect_success 'one bank borrows the whole cluster' '
	echo "$QUOTAS" | configure &&
	for n in 1 2 3 4; do guest_job $alice -N1 --topo-borrow || return; done >jobs &&
	eventually "default 0+0,speech 0+0,vision 8+8" used
'
test_expect_success 'the other gets its GPUs back within the grace time, and only borrowers end' '
	back=$(guest_job $bob -N2) && starts $back &&
	flux job list-ids $back | jq -e ".t_run - .t_submit < 2 + 1.5" &&
	eventually "RUN RUN INACTIVE INACTIVE" states $(cat jobs) &&
	prints "default 0+0,speech 8+0,vision 8+0" used
'
test_expect_success 'a waiting job moves to another quota with its bank' '
	refused "quota .default. of 0 GPUs" flux topo explain -g1 -B vision &&
	moved=$(guest_job $bob -g1) && eventually "quota: too little is left of quota '\''speech'\'' of 8 GPUs" reason $moved &&
	end $(head -1 jobs) && flux update $moved bank=vision && starts $moved &&
	prints "vision" record $moved .quota
'
test_expect_success 'without the plugin, running jobs keep their quotas, and no new bank counts' '
	flux jobtap remove mf_priority.so && flux module reload sched-topo &&
	flux topo quota 2>err && grep "mf_priority.so is not loaded" err &&
	prints "default 0+0,speech 8+0,vision 5+0" used &&
	! guest_job $alice -g1 -S bank=speech 2>err && grep "quota .default." err
'
test_expect_success 'nothing was logged as an error' '
	no_errors_logged && end_all && flux python -c "import flux; flux.Flux().rpc(\"accounting.shutdown_service\").get()"
'
test_done
