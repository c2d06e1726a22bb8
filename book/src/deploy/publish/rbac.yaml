apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cgperf}
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, patch]
  # For the Node's UID, so that the object is deleted with its node. Publishing works without it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cgperf}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cgperf}
subjects: [{kind: ServiceAccount, name: cgperf, namespace: cgperf}]
