#!/bin/sh
test_description='reservations for Unix groups, and a name service that hangs or fails'
. "$(dirname "$0")/lib.sh"
export NAME_SERVICE="$SHARNESS_TRASH_DIRECTORY" PYTHONPATH="$T/scripts/name_service:$PYTHONPATH"
test_under_flux 2 fake:gpu4 --conf=exec.testexec.allow-guests=true \
	--conf='ingest.validator.plugins=["feasibility", "jobspec"]'

# Every Linux host has these users, each with a primary group that does not list them.
member=$(id -u daemon)
outsider=$(id -u nobody)
INSIDE="-N1 --topo-reservation=class"

test_expect_success 'a reservation lets in the members of its groups, and no others' '
	refused "unknown group .no-such-group" \
		flux topo reserve class --start=now --duration=1h -N1 --groups=no-such-group &&
	flux topo reserve class --start=now --duration=1h -N1 --groups=$(id -gn daemon) --banks=physics >out &&
	grep "^for  *group $(id -gn daemon); bank physics" out &&
	running=$(guest_job $member $INSIDE) && starts $running &&
	! guest_job $outsider $INSIDE -S bank=physics 2>err &&
	grep "for other users: flux-accounting does not vouch for your bank .physics" err
'
test_expect_success 'after a reload, a job whose user cannot be looked up waits, and holds up no other' '
	first=$(guest_job $member $INSIDE) && second=$(guest_job $member $INSIDE) &&
	third=$(guest_job $member $INSIDE) &&
	touch hangs.$member && flux module reload sched-topo && other=$(held -n1 -t1m) &&
	eventually "lookup: the name service has not answered about user $member" reason $third
'
test_expect_success 'meanwhile it can be cancelled or moved up, and it starts once the answer comes' '
	end $first $running && flux job urgency $third 20 && rm hangs.$member &&
	starts $third && prints SCHED states $second
'
test_expect_success 'a name service that fails does not fail a job that was accepted' '
	touch fails && flux module reload sched-topo &&
	eventually "lookup: the name service does not know user $member" reason $second &&
	flux topo why $second | grep "does not know user"
'
test_expect_success 'nothing was logged as an error' 'no_errors_logged && end_all'
test_done
