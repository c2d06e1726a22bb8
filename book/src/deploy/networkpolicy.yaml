# The metrics name every pod of the node, so only Prometheus may read them. The exporter connects to nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cgperf, namespace: cgperf}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cgperf}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring} # Set this to Prometheus's namespace.
      ports: [{port: metrics}]
