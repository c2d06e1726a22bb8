apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: cgperf}
description: Outlasts ordinary pods on a node under pressure, and displaces none.
value: 1000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cgperf, namespace: cgperf}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cgperf}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cgperf}
    spec:
      automountServiceAccountToken: false
      priorityClassName: cgperf
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext:
        seccompProfile: {type: RuntimeDefault} # Under CRI-O before 1.36, Unconfined.
      containers:
        - name: serve
          image: localhost/cgperf:0.1.0
          # On an IPv6 cluster, listen on [::]:9847.
          args: [serve, "--listen=0.0.0.0:9847", --node-name=$(NODE_NAME), --no-pause, --keep-trying]
          env:
            # It holds for `kubectl exec` too.
            - {name: CGPERF_ROOT, value: /host}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports: [{name: metrics, containerPort: 9847}]
          startupProbe: &health
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe: *health
          livenessProbe: *health
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [PERFMON, BPF]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: log-names, mountPath: /host/var/log/containers, readOnly: true}
            - {name: pod-resources, mountPath: /host/var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        # Only links, which give the pods' names. The logs that they point at are not mounted.
        - {name: log-names, hostPath: {path: /var/log/containers, type: Directory}}
        # kubelet's read-only account of what it has pinned.
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: DirectoryOrCreate}}
