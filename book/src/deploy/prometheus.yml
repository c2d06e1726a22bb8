global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: cgperf
    # namespace, pod and container name the workload, and not the exporter's own pod.
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9847"]
