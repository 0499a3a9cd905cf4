#!/bin/sh
test_description='--topo-omp gives each task an OpenMP thread and place for each of its cores'
. "$(dirname "$0")/lib.sh"
test_under_flux 1

PRETEND="flux topo demo --shell"
cat >threads.c <<'END'
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
int main (void)
{
#pragma omp parallel
#pragma omp critical
    {
        cpu_set_t allowed;
        sched_getaffinity (0, sizeof allowed, &allowed);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET (cpu, &allowed))
                printf ("%d ", cpu);
        printf ("\n");
    }
}
END
cc -fopenmp -o threads threads.c 2>/dev/null && test_set_prereq OPENMP
CORES=$(flux resource list -no "{ncores}" -s all)

test_expect_success OPENMP 'on this host, each thread of a real program has a core to itself' '
	flux topo show --json | jq -r ".cores[].cpus | map(\"\(.) \") | add" | sort >cores &&
	flux run -c$CORES --topo-omp ./threads | sort >one-task && test_cmp cores one-task &&
	flux run -n$CORES --topo-omp ./threads | sort >many-tasks && test_cmp cores many-tasks
'
test_expect_success 'without the option nothing is set, and the user has the last word' '
	test_must_fail flux run printenv OMP_NUM_THREADS &&
	prints 7 flux run --env=OMP_NUM_THREADS=7 --topo-omp printenv OMP_NUM_THREADS &&
	prints 1 flux run -S topo.omp printenv OMP_NUM_THREADS
'
test_expect_success 'a place is the hardware threads of one core, however a node is divided' '
	cat >each <<-\EOF &&
	flux run "$@" -l sh -c "echo \$OMP_NUM_THREADS \$OMP_PLACES" | sort
	EOF
	cat >script <<-\EOF &&
	sh each --topo-omp -n2 -c2 -g1
	sh each --topo-omp -N2 -n5 -x | cut -d" " -f2 | xargs
	flux alloc -n1 -c2 -g1 --topo-omp sh each -c2
	flux run --topo-omp -c4 sh each -c1 --topo-omp | cut -d" " -f2
	EOF
	$PRETEND sh -e script >out </dev/null &&
	cat >expected <<-\EOF &&
	0: 2 {24,88},{25,89}
	1: 2 {8,72},{9,73}
	20 21 21 31 31
	0: 2 {8,72},{9,73}
	1
	EOF
	test_cmp expected out
'
test_done
