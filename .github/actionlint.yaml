self-hosted-runner:
  labels: [perf]
