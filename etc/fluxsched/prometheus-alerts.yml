# Alerts for the metrics of `flux topo metrics`. Name this file in Prometheus's `rule_files`.
groups:
  - name: flux-topo
    rules:
      - alert: FluxSchedulerDown
        expr: flux_topo_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: sched-topo does not answer, so no job starts.
          description: Run flux topo doctor, and look at flux dmesg.

      - alert: FluxMetricsMissing
        expr: absent(flux_topo_up)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus gets no metrics of sched-topo, so no other alert can fire.
          description: Check that flux topo metrics --listen runs, and is scraped.

      - alert: FluxSchedulerPauses
        expr: >-
          increase(flux_topo_pause_seconds_count[30m])
          - ignoring (le) increase(flux_topo_pause_seconds_bucket{le="1.0"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: sched-topo keeps pausing for over a second.
          description: Check the load and the free memory of the lead broker's host.

      - alert: FluxManyNodesDown
        expr: >-
          sum without (state) (flux_topo_nodes{state="down"})
          / sum without (state) (flux_topo_nodes) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes are down or drained."
          description: See flux resource status.

      - alert: FluxNodeKeepsFailing
        expr: flux_topo_node_failures > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has failed {{ $value }} times in 30 days."
          description: >-
            See flux topo failures {{ $labels.host }}. Once it is replaced, add --clear.

      - alert: FluxQuotasExceedGPUs
        expr: >-
          sum without (quota) (flux_topo_quota_gpus)
          > sum without (state) (flux_topo_gpus{state!="unavailable"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The quotas add up to {{ $value }} GPUs, which is more than are in service.
          description: A group may wait within its quota. Repair nodes, or lower quotas.

      - alert: FluxGroupWaitsWithinQuota
        expr: >-
          sum without (state) (flux_topo_quota_jobs{state="waiting"}) > 0
          and flux_topo_quota_used_gpus < flux_topo_quota_gpus / 2
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.quota }} wait, though it has less than half of its quota.
          description: Ask flux topo why about one of them.

      - alert: FluxGroupWaitsBesideIdleGPUs
        expr: >-
          sum without (state) (flux_topo_quota_jobs{state="over_quota"}) > 0
          and ignoring (quota) sum without (state) (flux_topo_gpus{state="free"})
          / sum without (state) (flux_topo_gpus) > 0.25
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Jobs of {{ $labels.quota }} are over its quota while a quarter of the GPUs are free.
          description: They could run with --topo-borrow, or under a larger quota.

      - alert: FluxQuotaProblems
        expr: flux_topo_quota_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some jobs may not count against the quota that is meant for them.
          description: >-
            A user, group or bank is unknown, or the name service or flux-accounting does not
            answer. flux topo doctor says which.
