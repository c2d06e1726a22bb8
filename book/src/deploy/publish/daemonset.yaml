apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cgperf-publish, namespace: cgperf}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cgperf-publish}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cgperf-publish}
    spec:
      serviceAccountName: cgperf
      automountServiceAccountToken: true
      priorityClassName: cgperf
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: publish
          image: localhost/cgperf:0.1.0
          args: [topology, --node-name=$(NODE_NAME), --publish, --interval=10s, --keep-trying]
          env:
            - {name: CGPERF_ROOT, value: /host}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            # Only root may use kubelet's socket.
            runAsUser: 0
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: log-names, mountPath: /host/var/log/containers, readOnly: true}
            - {name: pod-resources, mountPath: /host/var/lib/kubelet/pod-resources, readOnly: true}
            - {name: kubelet-config, mountPath: /host/var/lib/kubelet/config.yaml, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: log-names, hostPath: {path: /var/log/containers, type: Directory}}
        # These two are where kubeadm has them. Change the paths here, and not where they are mounted.
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: kubelet-config, hostPath: {path: /var/lib/kubelet/config.yaml, type: File}}
