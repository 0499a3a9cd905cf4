"""Make a preempted job's grace time real, inside the job too.

A `courier` puts a `notice` into the job's own KVS namespace, and signals its tasks. If the job is a
Flux instance, a signal would shut its brokers down, so a `relay` in it hands the notice on. The job
shell's plugin sched-topo-grace.lua fails a job that exits under a notice, and runs `exit_timeout`.
"""
