# For `promtool test rules`, beside a copy of the shipped rules. Each alert fires for the cluster
# "bad", and none for "good".
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 1m
    input_series:
      - {series: 'flux_topo_up{instance="good"}', values: 1x420}
      - {series: 'flux_topo_up{instance="bad"}', values: 0x420}
      - {series: 'flux_topo_pause_seconds_count{instance="good"}', values: 0+9x420}
      - {series: 'flux_topo_pause_seconds_bucket{instance="good",le="1.0"}', values: 0+9x420}
      - {series: 'flux_topo_pause_seconds_count{instance="bad"}', values: 0+9x420}
      - {series: 'flux_topo_pause_seconds_bucket{instance="bad",le="1.0"}', values: 0+8x420}
      - {series: 'flux_topo_nodes{instance="good",state="down"}', values: 1x420}
      - {series: 'flux_topo_nodes{instance="good",state="full"}', values: 15x420}
      - {series: 'flux_topo_nodes{instance="bad",state="down"}', values: 4x420}
      - {series: 'flux_topo_nodes{instance="bad",state="idle"}', values: 12x420}
      - {series: 'flux_topo_node_failures{instance="bad",host="n1"}', values: 3x420}
      - {series: 'flux_topo_gpus{instance="good",state="free"}', values: 2x420}
      - {series: 'flux_topo_gpus{instance="good",state="used"}', values: 58x420}
      - {series: 'flux_topo_gpus{instance="bad",state="free"}', values: 48x420}
      - {series: 'flux_topo_gpus{instance="bad",state="unavailable"}', values: 16x420}
      - {series: 'flux_topo_quota_gpus{instance="good",quota="a"}', values: 60x420}
      - {series: 'flux_topo_quota_used_gpus{instance="good",quota="a"}', values: 58x420}
      - {series: 'flux_topo_quota_jobs{instance="good",quota="a",state="waiting"}', values: 1x420}
      - {series: 'flux_topo_quota_jobs{instance="good",quota="a",state="over_quota"}', values: 5x420}
      - {series: 'flux_topo_quota_gpus{instance="bad",quota="a"}', values: 60x420}
      - {series: 'flux_topo_quota_used_gpus{instance="bad",quota="a"}', values: 0x420}
      - {series: 'flux_topo_quota_jobs{instance="bad",quota="a",state="waiting"}', values: 1x420}
      - {series: 'flux_topo_quota_jobs{instance="bad",quota="a",state="over_quota"}', values: 5x420}
      - {series: 'flux_topo_quota_problems{instance="good"}', values: 0x420}
      - {series: 'flux_topo_quota_problems{instance="bad"}', values: 1x420}
    promql_expr_test:
      - expr: count by (instance, alertstate) (ALERTS)
        eval_time: 7h
        exp_samples: [{labels: '{instance="bad",alertstate="firing"}', value: 8}]
  - interval: 1m
    promql_expr_test:
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 1h
        exp_samples: [{labels: '{alertname="FluxMetricsMissing",alertstate="firing"}', value: 1}]
