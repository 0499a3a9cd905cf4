#!/bin/sh
test_description='advance reservations and maintenance windows'
. "$(dirname "$0")/lib.sh"
test_under_flux 8 fake:gpu4 --conf=sched-topo.preempt-grace=2s --conf=exec.testexec.allow-guests=true \
	--conf='ingest.validator.plugins=["feasibility", "jobspec"]'

guest=$(($(id -u) + 1))

listed() {
	flux topo reserve --list --json | jq -rc "$1"
}

forget() {
	for name in $(listed '.reservations[].name'); do flux topo unreserve --force $name; done
	end_all
}

test_expect_success 'bad input is refused with its cause, and nothing is reserved' '
	ok="--start=+1h --duration=1h" &&
	refused "2020-01-01 08:00.*in the past" flux topo reserve a -N1 --duration=1h --start="2020-01-01 08:00" &&
	refused "not a time" flux topo reserve a -N1 --duration=1h --start=whenever &&
	refused "must be a duration" flux topo reserve a -N1 --start=+1h --duration=long &&
	refused "must be finite" flux topo reserve a -N1 --start=+1h --duration=inf &&
	refused "no host .nowhere" flux topo reserve a $ok --hosts=nowhere &&
	refused "unknown user .nobody-at-all" flux topo reserve a $ok -N1 --users=root,nobody-at-all &&
	refused "need 9 nodes, but only 8" flux topo reserve a $ok -N9 &&
	refused "overlap itself" flux topo reserve a --start=+1h --duration=25h -N1 --repeat=daily &&
	refused "name must be" flux topo reserve "a b" $ok -N1 &&
	refused "needs --start" flux topo reserve a -N1 &&
	refused "cannot go with --list" flux topo reserve --list -N1 &&
	refused "unknown reservation" flux topo unreserve a &&
	refused "unknown reservation" flux run --topo-reservation=a true &&
	prints "[]" listed .reservations
'
test_expect_success 'making one prints its times with their zone, and the jobs that overlap it' '
	long=$(held -N1 --requires=rank:0 -t3h) && short=$(held -N1 --requires=rank:1 -t10m) &&
	TZ=Asia/Tokyo flux topo reserve fix --start=+1h --duration=2h --hosts=0-3 >out && cat out &&
	grep "^from.*JST" out && grep "$long.*runs on" out && ! grep $short out
'
test_expect_success 'two may not overlap, now or in a later week, and a name is used once' '
	refused "overlaps reservation .fix. at .* on " flux topo reserve b --start=+2h --duration=1m --hosts=3-4 --users=$guest &&
	flux topo reserve later --start=+14d --duration=1h --hosts=7 --users=$guest &&
	refused "overlaps reservation .later" flux topo reserve b --start=+1m --duration=3h --hosts=7 --repeat=weekly --users=$guest &&
	refused "already; --replace" flux topo reserve fix --start=+9h --duration=1h --hosts=5 &&
	flux topo unreserve later
'
test_expect_success 'an extension into it is refused, and a shorter one is not' '
	refused "scheduler refused" flux update $short duration=2h &&
	flux dmesg | grep "$short.*would run into reservation .fix" &&
	flux update $short duration=30m && flux update $long duration=2h && end $short $long
'
test_expect_success 'jobs backfill up to it, and one with no limit keeps off' '
	endless=$(hold -N8) && long=$(hold -N6 -t2h) && fits=$(held -N8 -t30m) &&
	eventually "reservation: with no time limit, it would run into fix" reason $endless &&
	eventually "reservation: it would run into fix" reason $long &&
	flux topo why $endless >out && cat out && grep fix out &&
	test "$(field annotations.sched.t_estimate $endless | cut -d. -f1)" = "$(listed ".reservations[0].next_end | floor")" &&
	end $fits && beside=$(held -N4 -t2h) && prints "4-7" eval "field ranks $beside | tr -d []"
'
test_expect_success 'it outlasts a reload, and removing it lets the jobs start' '
	before=$(listed .) && flux module reload sched-topo && prints "$before" listed . &&
	end $beside && prints "SCHED SCHED" states $endless $long &&
	flux topo unreserve fix && starts $endless && forget
'
test_expect_success 'a guest may list them, but not change them' '
	flux topo reserve class --start=+1h --duration=1h -N2 --users=$guest &&
	as_guest flux topo reserve --list >out && cat out && grep class out &&
	refused "only the instance owner" as_guest flux topo reserve mine --start=+1h --duration=1h -N1 &&
	refused "only the instance owner" as_guest flux topo unreserve class
'
test_expect_success 'only its users may enter it, and with no job that is longer or wider' '
	refused "reservation .class. is for other users" guest_job $((guest + 1)) --topo-reservation=class &&
	refused "longer than reservation .class" guest_job $guest --topo-reservation=class -t2h &&
	refused "in reservation .class.: " guest_job $guest --topo-reservation=class -N3 &&
	early=$(guest_job $guest --topo-reservation=class -N2 -t1h) &&
	eventually "reservation: class has not begun" reason $early &&
	flux update $early duration=1h &&
	flux topo explain --topo-reservation=class -N1 >out && cat out && grep "has not begun" out
'
test_expect_success 'a node that goes down is replaced, and that is stored' '
	lost=$(listed ".reservations[0].ranks" | sed "s/[-,].*//") && flux resource drain $lost &&
	eventually false listed ".reservations[0].ranks | startswith(\"$lost\")" &&
	before=$(listed .) && flux module reload sched-topo && prints "$before" listed . &&
	prints 2 flux topo reserve --list -no "{nnodes}" && flux resource undrain $lost
'
test_expect_success 'a switch to a scheduler that would ignore it is refused' '
	refused "cannot keep the reservations class" flux topo switch sched-simple &&
	grep "topo.reservation" refusal
'
test_expect_success 'it is not removed from under waiting jobs unless that is forced' '
	refused "1 pending job" flux topo unreserve class
'
test_expect_success 'when it begins, a job as long as it starts, and ends with it' '
	flux topo reserve class --replace --start=+2s --duration=1h --hosts=6-7 --users=$guest &&
	starts $early && prints "6-7" eval "field ranks $early | tr -d []" &&
	test "$(field expiration $early | cut -d. -f1)" = "$(listed ".reservations[0].next_end | floor")" &&
	outside=$(hold -N7 -t1m) && eventually "reservation: class has the nodes" reason $outside &&
	flux module reload sched-topo && refused "scheduler refused" flux update $early duration=2h && forget
'
test_expect_success 'a job that is left waiting when it ends is told so' '
	flux topo reserve brief --start=+5s --duration=10s --hosts=0 &&
	first=$(hold --topo-reservation=brief -N1 -t6s) && second=$(hold --topo-reservation=brief -N1 -t6s) &&
	starts $first &&
	flux job wait-event -t 30 $second exception | grep "brief. has ended" && forget
'
test_expect_success 'with --overlap=preempt, jobs run up to the start, and are ended then' '
	before=$(held -N4) &&
	flux topo reserve dat --start=+8s --duration=1h --hosts=0-7 --overlap=preempt >out && cat out &&
	grep "$before.*is ended at" out && after=$(held -N4 -t5h) &&
	flux job wait-event -t 30 $after clean && flux job wait-event -t 30 $before clean &&
	flux job eventlog $after | grep "type=\"preempt\".*preempted for reservation dat" && forget
'
test_expect_success 'a nested instance has reservations of its own' '
	flux topo reserve outer --start=+1d --duration=1h --hosts=0-7 &&
	flux start $OURS sh -c "flux topo reserve inner --start=now --duration=1h -N1 &&
		flux run --topo-reservation=inner true && flux topo reserve --list -no {name}" >out &&
	prints inner tail -1 out && forget
'
test_expect_success 'they outlast a restart' '
	mkdir state && again() { flux start $OURS -Sstatedir="$PWD/state" "$@"; } &&
	again flux topo reserve weekly --start=+1h --duration=1h -N1 --repeat=weekly --json >made &&
	again flux topo reserve --list --json >found &&
	prints "$(jq -c .reservations made)" jq -c .reservations found
'
test_expect_success 'a start with a zone is read as written' '
	TZ=Asia/Tokyo flux topo reserve iso --start=2099-06-07T08:00:00Z --duration=1h -N1 &&
	prints 4084502400 listed ".reservations[0].start | floor" && forget
'
test_expect_success 'a window lies over a class, which can still be changed' '
	class="flux topo reserve class --start=+1h --hosts=0 --users=$guest --repeat=daily" &&
	$class --duration=2h &&
	flux topo reserve night --start=+2h --duration=2h --hosts=0-7 --repeat=daily >out && cat out &&
	grep "^overlaps.*class" out && grep "without a time limit" out &&
	$class --duration=3h --replace && forget
'
test_expect_success 'a window by count keeps a drained node, also when it is replaced' '
	flux topo reserve fix --start=now --duration=1h -N1 --among=0 && flux resource drain 0 &&
	start=$(date -d @$(listed ".reservations[0].start | floor") -Is) &&
	flux topo reserve fix --replace --start=$start --duration=2h -N1 &&
	prints 0 listed ".reservations[0].ranks" && flux resource undrain 0 && forget
'
test_expect_success 'why tells a member how to enter, and unreserve counts a held job' '
	flux topo reserve ours --start=now --duration=1h --hosts=0-7 --users=$guest &&
	member=$(guest_job $guest -t5m) && other=$(hold -t5m) &&
	eventually "reservation: ours has the nodes" reason $member &&
	flux topo why $member | grep -e --topo-reservation=ours &&
	flux topo why $other >out && ! grep -e --topo-reservation out &&
	hold --urgency=hold --topo-reservation=ours && refused "1 pending job" flux topo unreserve ours &&
	forget
'
test_expect_success 'a default limit is cut to the reservation, but not the same limit given by hand' '
	echo "policy.jobspec.defaults.system.duration = \"12h\"" | configure &&
	flux topo reserve class --start=now --duration=1h -N1 >out && ! grep note out &&
	cut=$(held -n1 --topo-reservation=class) &&
	test "$(field expiration $cut | cut -d. -f1)" = "$(listed ".reservations[0].next_end | floor")" &&
	flux topo explain -n1 --topo-reservation=class &&
	refused "longer than reservation" flux run -t12h --topo-reservation=class true &&
	configure </dev/null && forget
'
test_expect_success 'drain and doctor name the job that holds the device' '
	job=$(held -n1 -g4 --requires=rank:0) && beside=$(held -n1 --requires=rank:0) &&
	flux topo drain 0 gpu:2 Xid >out && flux topo doctor >>out && cat out &&
	prints 2 grep -c $job out && ! grep $beside out && flux topo undrain 0 gpu:2 && end_all
'
test_expect_success 'the scheduler logged no error' '
	no_errors_logged
'
test_expect_success 'a damaged entry is reported and kept, and the others stay in force' '
	flux topo reserve good --start=+1h --duration=1h -N1 &&
	flux kvs get sched-topo.reservations | jq -c ".reservations += [{name: 5}]" >stored &&
	flux kvs put sched-topo.reservations="$(cat stored)" && flux module reload sched-topo &&
	flux dmesg | grep "damaged entry" && prints good listed ".reservations[].name" &&
	flux topo unreserve good && prints "[{\"name\":5}]" eval "flux kvs get sched-topo.reservations | jq -c .reservations"
'
test_expect_success 'what a later release stored is left alone' '
	flux kvs put sched-topo.reservations="{\"version\":2}" && flux module reload sched-topo &&
	refused "later release" flux topo reserve a --start=+1h --duration=1h -N1
'
test_expect_success 'a job waits for a reservation that cannot be read, and runs once it can' '
	flux kvs unlink sched-topo.reservations && flux module reload sched-topo &&
	flux topo reserve class --start=now --duration=1h --hosts=0 && flux kvs get sched-topo.reservations >good &&
	first=$(held -N1 --topo-reservation=class) && waits=$(hold -N1 --topo-reservation=class) &&
	head -c 40 good >cut && flux kvs put -r sched-topo.reservations=- <cut &&
	refused "was changed" flux topo reserve a --start=+1h --duration=1h -N1 &&
	flux module reload sched-topo && end $first &&
	eventually "reservation: the record of class cannot be read" reason $waits &&
	refused "error  *stored.*reservations in the KVS is damaged" flux topo doctor &&
	refused "is damaged" flux topo reserve a --start=+1h --duration=1h -N1 &&
	flux kvs get -r sched-topo.reservations | cmp - cut &&
	flux kvs put -r sched-topo.reservations=- <good && flux module reload sched-topo &&
	starts $waits && forget
'
test_expect_success 'of drains that are cut short, those that can be read stay in force' '
	flux topo drain 0 gpu:1-2 Xid && flux kvs get -r sched-topo.drained | head -c -10 >cut &&
	flux kvs put -r sched-topo.drained=- <cut && flux module reload sched-topo &&
	prints 1 topo_status ".drained[].name" && refused "is damaged" flux topo drain 0 gpu:3 &&
	refused "error  *stored.*drained" flux topo doctor && flux kvs get -r sched-topo.drained | cmp - cut
'
test_expect_success 'damaged drains are stored again as they were' '
	odd="{\"host\":\"fake0\",\"type\":\"gpu\",\"name\":\"1\",\"time\":\"x\"},7" &&
	flux kvs put sched-topo.drained="{\"version\":1,\"devices\":[$odd]}" &&
	flux module reload sched-topo && flux topo drain 0 gpu:3 && flux topo status &&
	prints "[\"1\",\"3\"]" topo_status "[.drained[].name]" &&
	flux kvs get sched-topo.drained | jq -e "[$odd] - .devices == []"
'
test_expect_success 'a change that the KVS refuses is not in force' '
	flux kvs unlink -R sched-topo && flux module reload sched-topo &&
	flux kvs namespace create other && flux kvs link -T other x sched-topo &&
	refused "nothing has changed" flux topo reserve a --start=now --duration=1h -N1 &&
	refused "nothing has changed" flux topo drain 0 gpu:0 &&
	prints "[]" listed .reservations && prints "[]" topo_status .drained &&
	flux kvs unlink sched-topo && flux topo drain 0 gpu:0
'
test_done
