# flux topo simulate example-workload.yaml -p default -p queue-policy=fcfs
cluster:
  - {machine: gpu4, nodes: 6}
  - {machine: cpu8, nodes: 2}
config:
  pools:
    - {type: license, count: 4}
jobs:
  - {name: train, count: 6, every: 30m, runtime: 1h, limit: 90m, nodes: 4, tasks: 16, cores: 8, gpus: 1}
  - {name: infer, count: 300, every: 1m, runtime: 10m, limit: 15m, cores: 2, topo: {gpu-share: 1/4}}
  - {name: solve, count: 40, every: 8m, runtime: 25m, limit: 1h, cores: 32, topo: {gres: license}}
