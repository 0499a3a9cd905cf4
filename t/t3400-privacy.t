#!/bin/sh
test_description='what guests may ask, and what they see'
. "$(dirname "$0")/lib.sh"
test_under_flux 4 fake:gpu4 --conf=exec.testexec.allow-guests=true

guest=700123
stranger=700124
SITE="[[sched-topo.network]]
path = '$PWD/tree.conf'"

# as_user USER-ID COMMAND...
as_user() {
	user=$1
	shift
	FLUX_HANDLE_USERID=$user FLUX_HANDLE_ROLEMASK=0x2 "$@"
}

# every_command [as_user USER-ID]: print the JSON of each command that guests may use, one on a line.
every_command() {
	for command in "status --by=leaf" show network "reserve --list" plan "why $waits" \
		"explain -N3" "explain -g1 -t1m" "job $runs"; do
		"$@" flux topo $command --json || return
	done
}

# Print the path to every value on standard input that is not null.
paths() {
	jq -c 'paths(. != null) | [input_line_number] + .' | sort
}

# rpc METHOD PAYLOAD
rpc() {
	flux python -c "
import flux, json, sys
print(json.dumps(flux.Flux().rpc('sched.topo-' + sys.argv[1], json.loads(sys.argv[2])).get()))" "$@"
}

test_expect_success 'a guest has a running job on a drained GPU, two pending jobs and a reservation' '
	printf "SwitchName=a Nodes=fake[0-1]\nSwitchName=b Nodes=fake[2-3]\n" >tree.conf &&
	echo "SwitchName=top Switches=a,b" >>tree.conf && echo "$SITE" | configure &&
	runs=$(guest_job $guest -N2 -t1h --requires=rank:0-1) && starts $runs &&
	first=$(guest_job $guest -N3 -t10m) && waits=$(guest_job $guest -N3 -t20m) &&
	eventually "too few resources: nodes" reason $first && flux topo drain 0 gpu:0 broken &&
	flux topo reserve class --start=+5h --duration=1h -N1 --among=2-3 --repeat=daily \
		--users=$guest,$(id -u)
'
test_expect_success 'about their own jobs, each command tells them all that it tells the owner' '
	every_command >owner.json && every_command as_user $guest >guest.json &&
	paths <owner.json >expected && paths <guest.json >actual && test_cmp expected actual &&
	flux topo metrics | sed "s/ [^ ]*\$//" >expected &&
	as_user $guest flux topo metrics | sed "s/ [^ ]*\$//" >actual && test_cmp expected actual &&
	flux module stats sched-topo | jq -c "[paths]" >expected &&
	as_user $guest flux module stats sched-topo | jq -c "[paths]" >actual && test_cmp expected actual
'
for private in false true; do
	test_expect_success "every command works for another guest, with private-mode=$private" '
		printf "access.private-mode = $private\n%s\n" "$SITE" | configure &&
		for command in "status --svg=status.svg" "show --svg=show.svg 0" network "reserve --list" \
			"plan --svg=plan.svg" metrics "explain -N3" doctor export; do
			as_user $stranger flux topo $command || return
		done >out && as_user $guest flux topo why $waits && as_user $guest flux topo job $runs &&
		FLUX_RESOURCE_LIST_RPC=sched.resource-status as_user $stranger flux resource list | grep allocated &&
		if $private; then
			! grep -w -e $runs -e $first -e $waits -e $guest out *.svg &&
			prints "{\"queued\": false}" as_user $stranger rpc why "{\"id\": $(flux job id $waits)}"
		else
			grep $runs out && as_user $stranger flux topo why $waits
		fi
	'
done
test_expect_success 'a key that is not listed reaches the owner, but no guest' '
	echo "$SITE" | configure &&
	for key in sched-topo.drained sched-topo.reservations; do
		flux kvs put "$key=$(flux kvs get $key | jq -c "(.devices // .reservations)[0].new = \"secret\"")"
	done && flux module reload sched-topo &&
	for command in status "show 0" "reserve --list"; do
		flux topo $command --json | grep -q secret && as_user $guest flux topo $command --json >out &&
		! grep secret out || return
	done
'
test_expect_success 'a request that is not listed is refused' '
	rpc overlapping "{\"name\": \"class\"}" &&
	! as_user $guest rpc overlapping "{\"name\": \"class\"}" 2>err && grep PermissionError err
'
test_expect_success 'nothing was logged as an error' 'no_errors_logged && end_all'
test_done
