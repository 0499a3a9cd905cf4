#!/bin/sh
test_description='flux topo plan'
. "$(dirname "$0")/lib.sh"
test_under_flux 6 fake:gpu4

export COLUMNS=32
SITE='[sched-topo]
preempt = true
preempt-signal = "SIGCONT"'
SLOW="$SITE
preempt-grace = '15m'"
NAME='<b>&[red]'

plan() {
	flux topo plan --json | jq -rc "$1"
}

# row HOST [OPTION...]: its line over 6 hours, at 15 minutes a character.
row() {
	host=$1
	shift
	flux topo plan --span=6h "$@" | awk -v host="$host" '$1 == host { print $2 }'
}

on() {
	echo "--requires=rank:$1"
}

test_expect_success 'an idle instance has an empty plan' '
	prints ........................ row fake5 && prints "[[],[],[]]" plan "[.running, .promised, .reservations]"
'
test_expect_success 'running jobs, standby ones, a promised start and reservations' '
	echo "$SITE" | configure && flux resource drain 0 &&
	flux topo reserve class --start=+1h --duration=2h --hosts=fake4 --users=$(id -u) --repeat=daily &&
	flux topo reserve repair --start=+5h --duration=4h --hosts=fake[1-2] &&
	wide=$(held -N2 -t 2h $(on 1-2) --job-name="$NAME") && held -c8 $(on 5) &&
	standby=$(held -N1 -t 3h $(on 3) -S preemptible-after=0) &&
	next=$(hold -N1 -t 1h $(on 1)) &&
	eventually "########AAAA........2222" row fake1 && prints "!!!!!!!!!!!!!!!!!!!!!!!!" row fake0 &&
	prints "~~~~~~~~~~~~............" row fake3 && prints "....11111111............" row fake4 &&
	prints "++++++++++++++++++++++++" row fake5
'
test_expect_success 'the tables name them, and the start is the one that flux jobs gives' '
	COLUMNS=200 flux topo plan >out && cat out && grep -F "$NAME" out &&
	grep "^1 *class *$(id -un) .*daily *1  fake4" out && grep "^2 *repair *maintenance" out &&
	grep "^A *$next .* 1h " out && grep "^$standby .* yes " out &&
	eventually $(plan ".promised[0].start | floor") \
		sh -c "flux jobs --json $next | jq \".annotations.sched.t_estimate | floor\""
'
test_expect_success 'a repeating reservation comes once a period, and a later one not at all' '
	flux topo plan --span=3d --json | jq -e "[.reservations[].periods | length] == [3, 1]" &&
	flux topo plan --span=2h --json | jq -e "[.reservations[].name] == [\"class\"]"
'
test_expect_success 'a job with no limit is promised its reservation up to the end' '
	inside=$(hold -N1 --topo-reservation=class) &&
	eventually "....AAAAAAAA............" row fake4 && end $inside
'
test_expect_success 'it follows flux update and a reload' '
	flux update $wide duration=+1h && eventually "############AAAA....2222" row fake1 &&
	flux module reload sched-topo && eventually "############AAAA....2222" row fake1 &&
	prints "~~~~~~~~~~~~............" row fake3
'
test_expect_success 'a standby job ends at the promised start that needs its node' '
	both=$(hold -N2 -t 1h $(on 2-3) --urgency=20) && flux update $standby duration=+2h &&
	eventually "~~~~~~~~~~~~AAAA........" row fake3 &&
	prints true plan "[.running[] | select(.preempted).end] == [.promised[0].start]" &&
	end $both && eventually "~~~~~~~~~~~~~~~~~~~~...." row fake3 && flux update $standby duration=3h
'
test_expect_success 'some hosts, other rows, and bad input' '
	flux topo plan --json "fake[3-4]" |
		jq -e "[.running[].hosts, .promised[], .reservations[].name] == [\"fake3\", \"class\"]" &&
	flux topo plan --by queue | grep "^(no queue) #" &&
	refused "no host .fake9" flux topo plan "fake[5,9]" && refused "bad hostlist" flux topo plan "a[" &&
	refused "from 1m to 31d" flux topo plan --span=inf && refused duration flux topo plan --span=soon &&
	refused "unknown grouping" flux topo plan --by type
'
test_expect_success 'the picture is well formed, and names stay text' '
	flux topo plan --svg plan.svg >/dev/null && python3 "$T/scripts/svg_text.py" plan.svg >said &&
	grep -F "$wide $(id -un) $NAME" said && grep "^2: repair for maintenance" said
'
test_expect_success 'a job that preempts is promised the end of the grace' '
	end $next && echo "$SLOW" | configure &&
	urgent=$(hold -N1 -t 1h $(on 3)) && eventually "~AAAA..................." row fake3 &&
	COLUMNS=200 flux topo plan | grep "^$standby .*(to be preempted)" &&
	flux topo metrics | grep "^flux_topo_pending_jobs.*preempting\"} 1"
'
test_expect_success 'a guest sees what flux jobs shows' '
	prints "############............" as_guest row fake3 &&
	as_guest flux topo plan --json | jq -e "(.running | length == 3 and all(.standby == null))
		and (.promised[0] | .start and .hosts == null and .parts == null)" &&
	as_guest flux topo plan --svg guest.svg | grep $urgent
'
test_expect_success 'in private mode, nothing of other users' '
	printf "%s\n[access]\nprivate-mode = true\n" "$SLOW" | configure &&
	as_guest flux topo plan --svg guest.svg >out && grep "only your own" out && grep class out &&
	as_guest flux topo plan --json | jq -e ".running + .promised + .reservations[0].users == []" &&
	! grep -w -e $wide -e $urgent -e "$(id -un)" out guest.svg
'
test_expect_success 'a preemption is counted' '
	end_all && printf "[sched-topo]\npreempt = true\npreempt-grace = \"0\"\n" | configure &&
	flux module stats --clear sched-topo &&
	held -N1 $(on 3) -S preemptible-after=0 && held -N1 $(on 3) &&
	flux topo metrics >out && grep -x "flux_topo_jobs_preempted_total 1.0" out &&
	grep -x "flux_topo_reservations 2.0" out
'
test_expect_success 'an answer too long to encode at once arrives whole' '
	end_all && hold --cc=1-300 -t 30m --wait-event=start | flux job id | sort -n >ids &&
	flux topo plan --json | python3 -c "
import json, sys
print(*sorted(job[\"id\"] for job in json.load(sys.stdin)[\"running\"]), sep=chr(10))" >planned &&
	test $(wc -l <planned) = 300 && test_cmp ids planned
'
test_expect_success 'nothing went wrong' 'end_all && no_errors_logged'
test_done
