global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: cgperf
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [cgperf]}
    # Add no namespace, pod or container label: every series that lacks its own would get the exporter's.
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: cgperf;metrics
        action: keep
      # A pod's address changes with each rollout, and its node's name does not.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
