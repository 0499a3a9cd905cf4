-- The machine that the brokers pose as has CPUs that this host lacks, so bind to none.
shell.options["cpu-affinity"] = "off"
