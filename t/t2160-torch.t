#!/bin/sh
test_description='--topo-torch gives each task the variables of torchrun, and the GPU beside its cores'
. "$(dirname "$0")/lib.sh"
pose_as gpu4
test_under_flux 3 full --test-hosts='node[0-2]' --conf=resource.noverify=true \
	--conf='resource.config=[{"hosts": "node[0-2]", "cores": "0-63", "gpus": "0-3"}]'
. "$T/scripts/tasks.sh"

# each WORDS OPTION...: what each task makes of some words, in task order, on one line.
# $gpu is the GPU that LOCAL_RANK counts to.
cat >each <<'EOF'
words=$1
shift
flux run -l -o cpu-affinity=dry-run "$@" sh -c \
	"gpu=\$(echo \$CUDA_VISIBLE_DEVICES, | cut -d, -f\$((LOCAL_RANK + 1))); echo $words" \
	>each.out 2>each.err || { cat each.err >&2; exit 1; }
sort -n each.out | cut -d" " -f2- | paste -sd" "
EOF
torch() {
	sh each "$@" --topo-torch
}
GPU='$LOCAL_RANK:$gpu@$FLUX_TOPO_NUMA'
RANKS='$RANK/$WORLD_SIZE:$LOCAL_RANK/$LOCAL_WORLD_SIZE:$(flux getattr hostname):$MASTER_ADDR'

cat >listen.py <<'EOF'
"""Task 0 takes the port as strictly as any program could. Every task says which it is."""
import os, socket
if os.environ["RANK"] == "0":
    socket.socket().bind(("127.0.0.1", int(os.environ["MASTER_PORT"])))
print(os.environ["MASTER_PORT"])
EOF
cat >occupy.lua <<'EOF'
-- Have the search begin at two ports that are in use: one by a server, and one by another job.
local posix, first = require "posix", 0
for digit in os.getenv ("FLUX_KVS_NAMESPACE"):gmatch ("%d") do first = (10 * first + digit) % 9397 end
for step, kind in ipairs { posix.SOCK_STREAM, posix.SOCK_DGRAM } do
    local port = 20000 + (first + step - 1) % 9397
    posix.bind (posix.socket (posix.AF_INET, kind, 0),
        { family = posix.AF_INET, addr = "127.0.0.1", port = port })
    shell.setenv ("TAKEN" .. step, tostring (port))
end
EOF

test_expect_success 'ranks follow the network and a task map, and all meet at task 0' '
	printf "SwitchName=%s\n" "top Switches=a,b" "a Nodes=node[0,2]" "b Nodes=node1" >net.conf &&
	printf "[[sched-topo.network]]\npath = \"$PWD/net.conf\"\n" | configure &&
	prints "0/4:0/2:node0:node0 1/4:1/2:node0:node0 2/4:0/1:node2:node0 3/4:0/1:node1:node0" \
		torch "$RANKS" -N3 -n4 --env=RANK=7 --env=MASTER_ADDR=stale &&
	prints "0/3:0/2:node1:node1 1/3:0/1:node0:node1 2/3:1/2:node1:node1" \
		torch "$RANKS" -N2 -n3 --requires=rank:0-1 --taskmap="manual:1;0,2"
'
test_expect_success 'LOCAL_RANK counts to the GPU beside the cores, however the GPUs are bound' '
	for binding in "" --topo-bind -ogpu-affinity=off; do
		prints "0:0@3 1:1@1 2:2@7 3:3@5" torch "$GPU" -N1 -n4 -g1 $binding &&
		grep "task 1: cpus: 8[-,]" each.err || return
	done &&
	prints "0:0@0-3 1:2@4-7" torch "$GPU" -N1 --tasks-per-node=2 &&
	prints "0:1 0:0" torch "\$LOCAL_RANK:\$gpu" -n2 -g1 -o "gpu-affinity=map:1;0"
'
test_expect_success 'of several GPUs it is the nearest, and the others follow in turns' '
	prints "0:1@1 1,3,0,2 1:3@5 1,3,0,2" torch "$GPU \$CUDA_VISIBLE_DEVICES" -N1 -n2 -g2
'
test_expect_success 'tasks that share GPUs get their own, and only one has LOCAL_RANK 0' '
	prints "0:0=0 1:0=0 1:1=1 1:1=1" \
		torch "\$LOCAL_RANK:\$gpu=\$FLUX_TOPO_GPUS" -N1 -n4 --topo-gpu-share=1/2
'
test_expect_success 'all tasks get one port, which is free and held against other jobs' '
	torch "\$(python3 listen.py)" -N3 | tr " " "\n" | uniq -c | grep "^ *3 2[0-9]*$" &&
	torch "\$TAKEN1 \$TAKEN2 \$MASTER_PORT" -o userrc=occupy.lua | tr " " "\n" | sort -u >ports &&
	test $(wc -l <ports) = 3 &&
	prints 1 torch "\$(grep -c \":\$(printf %04X \$MASTER_PORT) 00000000:\" /proc/net/udp)" &&
	prints 1234 torch "\$MASTER_PORT" --env=MASTER_PORT=1234
'
test_expect_success 'on flux alloc it applies to the jobs inside, and no job inherits the variables' '
	export GPU &&
	prints "none|0:0@3 1:1@1" child "-N1 --topo-torch" \
		"echo \${RANK-none}; sh each \"\$GPU\" -n2 -g1" &&
	prints none torch "\$(flux run -o cpu-affinity=off printenv RANK MASTER_PORT || echo none)"
'
test_done
