# flux topo simulate example-workload.yaml -p default -p preempt=false --by queue
cluster:
  - {machine: gpu4, hosts: "g[1-6]", properties: [gpu]}
  - {machine: cpu8, hosts: "c[1-2]", properties: [cpu]}
queues:
  gpu: {requires: [gpu]}
  cpu: {requires: [cpu]}
  standby: {parent: gpu}
config:
  preempt: true
  queues:
    standby: {preemptible-after: 0}
  quotas:
    students: {groups: [class], gpus: 2}
  pools:
    - {type: license, count: 4}
reservations:
  - {name: class, start: 3h, duration: 1h, hosts: g1, users: [ana], repeat: weekly}
drained:
  - {hosts: g6, device: "gpu:2", start: 1h, duration: 2h}
failures:
  - {hosts: g3, start: 100m, duration: 30m}
jobs:
  - {name: train, queue: gpu, count: 6, every: 30m, runtime: 1h, limit: 90m, nodes: 4, tasks: 16, cores: 8, gpus: 1,
     startup: 2m, checkpoint: 15m, topo: {restart: 3}}
  - {name: infer, queue: gpu, count: 300, every: 1m, runtime: 10m, limit: 15m, cores: 2, topo: {gpu-share: 1/4}}
  - {name: solve, queue: cpu, count: 40, every: 8m, runtime: 25m, limit: 1h, cores: 32, topo: {gres: license}}
  - {name: sweep, queue: standby, count: 60, every: 5m, runtime: 40m, limit: 1h, gpus: 1, constraints: {not: [{hostlist: [g1]}]}}
  - {name: lesson, user: ana, count: 4, runtime: 20m, limit: 30m, gpus: 1, topo: {reservation: class}}
  - {name: thesis, queue: gpu, user: bo, groups: [class], count: 6, runtime: 1h, limit: 2h, gpus: 1,
     checkpoint: 10m, topo: {borrow: true, restart: 9}}
