# Sourced by the tests of restarts, after lib.sh.

# A task that prints its count. It hangs until that is $1, and then ends once there is a file `go`.
STAGES='echo $FLUX_TOPO_RESTART; touch up$FLUX_TOPO_RESTART.$FLUX_TASK_RANK
for tenth in $(seq 600); do
	test $FLUX_TOPO_RESTART = $1 && test -f go && exec touch done
	sleep 0.1
done; exit 9'

family() {
	echo "$1"
	for child in $(cat /proc/"$1"/task/*/children 2>/dev/null); do family "$child"; done
}

# Kill a rank's broker with all that it runs, as the failure of its node would.
lose_node() {
	broker=$(flux exec -r "$1" flux getattr broker.pid) || return
	kill -KILL $(family "$broker") 2>/dev/null
	return 0
}

ranks_of() {
	flux job info "$1" R | flux R decode --ranks | flux python -c "
from flux.idset import IDset
print(*IDset(input()))"
}

# of_run ID FILTER: apply a jq filter to the record of a run.
of_run() {
	flux job info "$1" topo-restart | jq -rc "$2"
}

# ends_as CAUSE ID: wait until a run's record is complete, with that cause.
ends_as() {
	eventually "$1" of_run "$2" .cause >&2
}

# Wait for a run's record, and print the id of the next run. jq would round it.
next_of() {
	eventually true of_run "$1" '.cause != ""' >&2 &&
	flux job id --to=f58 "$(flux job info "$1" topo-restart | grep -o '"next": [0-9]*' | cut -d ' ' -f 2)"
}
