apiVersion: v1
kind: Namespace
metadata:
  name: cgperf
  labels:
    # The baseline level allows neither hostPath volumes nor CAP_PERFMON.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cgperf, namespace: cgperf}
automountServiceAccountToken: false
