# Synthetic series for `promtool test rules`.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: CPI drift
    interval: 1m
    input_series:
      # CPI 1 for four hours, then a restart, in a new cgroup, with CPI 1.5.
      - series: cgperf_events_total{instance="a", workload="slowed", cgroup="/1", event="cycles"}
        values: 0+60000000000x240
      - series: cgperf_events_total{instance="a", workload="slowed", cgroup="/1", event="instructions"}
        values: 0+60000000000x240
      - series: cgperf_events_total{instance="a", workload="slowed", cgroup="/2", event="cycles"}
        values: _x240 0+60000000000x40
      - series: cgperf_events_total{instance="a", workload="slowed", cgroup="/2", event="instructions"}
        values: _x240 0+40000000000x40
      # A high CPI that is its usual one.
      - series: cgperf_events_total{instance="a", workload="steady", event="cycles"}
        values: 0+60000000000x280
      - series: cgperf_events_total{instance="a", workload="steady", event="instructions"}
        values: 0+15000000000x280
      # A CPI that doubles, in a workload that hardly runs.
      - series: cgperf_events_total{instance="a", workload="light", event="cycles"}
        values: 0+6000x240 1452000+12000x40
      - series: cgperf_events_total{instance="a", workload="light", event="instructions"}
        values: 0+6000x280
      # A CPI that doubles after the workload's first hour, which is too little of a past.
      - series: cgperf_events_total{instance="a", workload="young", event="cycles"}
        values: _x180 0+60000000000x60 3720000000000+120000000000x40
      - series: cgperf_events_total{instance="a", workload="young", event="instructions"}
        values: _x180 0+60000000000x100
      - series: cgperf_events_total{instance="a", workload="idle", event="cycles"}
        values: 0x280
      - series: cgperf_events_total{instance="a", workload="idle", event="instructions"}
        values: 0x280
    promql_expr_test:
      - expr: workload:cgperf_cpi:ratio_rate5m{workload=~"steady|idle"}
        eval_time: 1h
        exp_samples:
          - labels: workload:cgperf_cpi:ratio_rate5m{instance="a", workload="steady"}
            value: 4
    alert_rule_test:
      - {alertname: CpiDrift, eval_time: 4h10m}
      - alertname: CpiDrift
        eval_time: 4h30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, workload: slowed}
            exp_annotations: {summary: slowed needs 1.5 times its usual cycles per instruction}

  - name: CPI drift across a rollout, which changes the pod's name and node
    interval: 1m
    input_series:
      - series: 'cgperf_events_total{instance="a", cgroup="/1", namespace="shop", workload="old", container="app", event="cycles"}'
        values: 0+60000000000x240
      - series: 'cgperf_events_total{instance="a", cgroup="/1", namespace="shop", workload="old", container="app", event="instructions"}'
        values: 0+60000000000x240
      - series: 'cgperf_workload_info{instance="a", cgroup="/1", workload="old", container="app", owner="web"}'
        values: 1x240
      - series: 'cgperf_events_total{instance="b", cgroup="/2", namespace="shop", workload="new", container="app", event="cycles"}'
        values: _x240 0+60000000000x40
      - series: 'cgperf_events_total{instance="b", cgroup="/2", namespace="shop", workload="new", container="app", event="instructions"}'
        values: _x240 0+40000000000x40
      - series: 'cgperf_workload_info{instance="b", cgroup="/2", workload="new", container="app", owner="web"}'
        values: _x240 1x40
    alert_rule_test:
      - {alertname: CpiDrift, eval_time: 4h10m}
      - alertname: CpiDrift
        eval_time: 4h30m
        exp_alerts:
          - exp_labels: {severity: warning, per: owner, namespace: shop, owner: web, container: app}
            exp_annotations: {summary: shop/web/app needs 1.5 times its usual cycles per instruction}

  - name: One exporter dies, and then all are gone
    interval: 1m
    input_series:
      - {series: 'up{job="cgperf", instance="a"}', values: 1x10 0x10 stale}
    alert_rule_test:
      - {alertname: CgperfDown, eval_time: 12m}
      - alertname: CgperfDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: cgperf, instance: a}
            exp_annotations: {summary: cgperf does not answer on a}
      - alertname: CgperfDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: cgperf}
            exp_annotations: {summary: cgperf does not answer}

  - name: A pool runs out, and an empty one is no news
    interval: 1m
    input_series:
      - {series: 'cgperf_hugepages_pool_pages{size="2Mi"}', values: 100x30}
      - {series: 'cgperf_hugepages_available_pages{size="2Mi"}', values: 50x10 5x20}
      - {series: 'cgperf_hugepages_pool_pages{size="1Gi"}', values: 0x30}
      - {series: 'cgperf_hugepages_available_pages{size="1Gi"}', values: 0x30}
    alert_rule_test:
      - {alertname: HugepagePoolNearlyExhausted, eval_time: 15m}
      - alertname: HugepagePoolNearlyExhausted
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, size: 2Mi}
            exp_annotations: {summary: 5% of the 2Mi pool is available}

  - name: Limit hits
    interval: 1m
    input_series:
      - {series: 'cgperf_info{instance="a"}', values: 1x40}
      - series: cgperf_hugetlb_limit_hits_total{instance="a", kind="slurm", workload="old", size="2Mi"}
        values: 7x40
      - series: cgperf_hugetlb_limit_hits_total{instance="a", kind="slurm", workload="again", size="2Mi"}
        values: 7x19 8x20
      - series: cgperf_hugetlb_limit_hits_total{instance="a", kind="slurm", workload="first", size="1Gi"}
        values: _x20 1x20
      # A slice repeats the hits of the workloads in it.
      - series: cgperf_hugetlb_limit_hits_total{instance="a", workload="/system.slice", size="2Mi"}
        values: 14x19 15x20
    alert_rule_test:
      - {alertname: HugetlbLimitHit, eval_time: 5m}
      - alertname: HugetlbLimitHit
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: slurm, workload: again, size: 2Mi}
            exp_annotations: {summary: again was refused 2Mi pages by a limit}
          - exp_labels: {severity: warning, instance: a, kind: slurm, workload: first, size: 1Gi}
            exp_annotations: {summary: first was refused 1Gi pages by a limit}
      - {alertname: HugetlbLimitHit, eval_time: 35m}

  - name: A first hit soon after the exporter has started
    interval: 1m
    input_series:
      - {series: 'cgperf_info{instance="a"}', values: 1x20}
      - series: cgperf_hugetlb_limit_hits_total{instance="a", kind="slurm", workload="first", size="2Mi"}
        values: _x4 1x16
    alert_rule_test:
      - alertname: HugetlbLimitHit
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: slurm, workload: first, size: 2Mi}
            exp_annotations: {summary: first was refused 2Mi pages by a limit}
      - {alertname: HugetlbLimitHit, eval_time: 15m}

  - name: Counts go missing, which a release is not
    interval: 1m
    input_series:
      - {series: 'cgperf_counting{instance="broken"}', values: 0x30}
      - {series: 'cgperf_released{instance="broken"}', values: 0x30}
      - {series: 'cgperf_counting{instance="released"}', values: 0x30}
      - {series: 'cgperf_released{instance="released"}', values: 1x30}
      - {series: 'cgperf_intervals_total{instance="crowded", status="ok"}', values: 0+10x30}
      - {series: 'cgperf_intervals_total{instance="crowded", status="not_counted"}', values: 0+50x30}
      - {series: 'cgperf_intervals_total{instance="fine", status="ok"}', values: 0+59x30}
      - {series: 'cgperf_intervals_total{instance="fine", status="partial"}', values: 0+1x30}
    alert_rule_test:
      - alertname: CountsMissing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: broken}
            exp_annotations: {summary: "cgperf on broken cannot open its counters, or others hold the PMU"}
          - exp_labels: {severity: warning, instance: crowded}
            exp_annotations: {summary: "cgperf on crowded cannot open its counters, or others hold the PMU"}
