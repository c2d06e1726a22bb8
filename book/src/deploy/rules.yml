groups:
  - name: cgperf
    rules:
      # By workload and not by cgroup, whose path changes with every restart.
      - record: workload:cgperf_cycles:rate5m
        expr: sum by (instance, workload) (rate(cgperf_events_total{event="cycles"}[5m]))
      - record: workload:cgperf_instructions:rate5m
        expr: sum by (instance, workload) (rate(cgperf_events_total{event="instructions"}[5m]))
      - record: workload:cgperf_cpi:ratio_rate5m
        expr: workload:cgperf_cycles:rate5m / (workload:cgperf_instructions:rate5m > 0)
      # The six hours that ended an hour ago, weighted by work, for workloads that were there three hours ago.
      - record: workload:cgperf_cpi:baseline
        expr: |
          sum_over_time(workload:cgperf_cycles:rate5m[6h] offset 1h)
          / (sum_over_time(workload:cgperf_instructions:rate5m[6h] offset 1h) > 0)
          and workload:cgperf_instructions:rate5m offset 3h
      # The same by owner and container, on whichever nodes its pods are, so that it outlasts a rollout.
      - record: owner:cgperf_events:rate5m
        expr: |
          sum by (namespace, owner, container, event) (
            rate(cgperf_events_total{container!="", event=~"cycles|instructions"}[5m])
            * on (instance, cgroup) group_left (owner)
            max by (instance, cgroup, owner) (last_over_time(cgperf_workload_info{container!=""}[5m]))
          )
      - record: owner:cgperf_cpi:ratio_rate5m
        expr: |
          owner:cgperf_events:rate5m{event="cycles"}
          / ignoring (event) (owner:cgperf_events:rate5m{event="instructions"} > 0)
      - record: owner:cgperf_cpi:baseline
        expr: |
          sum_over_time(owner:cgperf_events:rate5m{event="cycles"}[6h] offset 1h)
          / ignoring (event) (sum_over_time(owner:cgperf_events:rate5m{event="instructions"}[6h] offset 1h) > 0)
          and ignoring (event) owner:cgperf_events:rate5m{event="instructions"} offset 3h
      - record: size:cgperf_hugepages_available:ratio
        expr: cgperf_hugepages_available_pages / (cgperf_hugepages_pool_pages > 0)

      - alert: CpiDrift
        # A workload that hardly runs has a noisy CPI, which costs nothing.
        expr: |
          workload:cgperf_cpi:ratio_rate5m / workload:cgperf_cpi:baseline > 1.3
          and workload:cgperf_cycles:rate5m > 1e8
          unless on (instance, workload) cgperf_workload_info{container!=""}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.workload }} needs {{ printf "%.1f" $value }} times its usual cycles per instruction'
      - alert: CpiDrift
        expr: |
          owner:cgperf_cpi:ratio_rate5m / owner:cgperf_cpi:baseline > 1.3
          and ignoring (event) owner:cgperf_events:rate5m{event="cycles"} > 1e8
        for: 15m
        labels: {severity: warning, per: owner}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.owner }}/{{ $labels.container }} needs
            {{ printf "%.1f" $value }} times its usual cycles per instruction
      - alert: HugepagePoolNearlyExhausted
        expr: size:cgperf_hugepages_available:ratio < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ humanizePercentage $value }} of the {{ $labels.size }} pool is available'
      - alert: HugetlbLimitHit
        # increase() misses a series that begins with its first hit. Hits from before the exporter began are old news.
        expr: |
          increase(cgperf_hugetlb_limit_hits_total{kind!=""}[10m]) > 0
          or max_over_time((
            cgperf_hugetlb_limit_hits_total{kind!=""} > 0
            unless cgperf_hugetlb_limit_hits_total offset 1m
            and on (instance) cgperf_info offset 1m
          )[9m:30s])
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.workload }} was refused {{ $labels.size }} pages by a limit'
      - alert: CgperfDown
        # Every other alert here is silent without it.
        expr: up{job="cgperf"} == 0 or absent(up{job="cgperf"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'cgperf does not answer{{ with $labels.instance }} on {{ . }}{{ end }}'
      - alert: CountsMissing
        expr: |
          cgperf_counting == 0 and cgperf_released == 0
          or
          sum without (status) (rate(cgperf_intervals_total{status=~"partial|not_counted"}[5m]))
          / sum without (status) (rate(cgperf_intervals_total{status!="idle"}[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'cgperf on {{ $labels.instance }} cannot open its counters, or others hold the PMU'
