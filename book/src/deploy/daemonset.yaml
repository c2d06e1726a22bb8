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
      serviceAccountName: cgperf
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        # It has capabilities and a port, and no token.
        - name: serve
          image: &image localhost/cgperf:0.1.0 # Replace with where you pushed it.
          args: [--root=/host, serve, "--listen=0.0.0.0:9847"] # On an IPv6 cluster, [::]:9847.
          env: [&node {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          ports: [{name: metrics, containerPort: 9847}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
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
            - &sys {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            - {name: log-names, mountPath: /host/var/log/containers, readOnly: true}
        # It has the token, and no capabilities or port. Remove it where another agent writes the topology.
        - name: publish
          image: *image
          args: [--root=/host, topology, --node-name=$(NODE_NAME), --publish, --interval=1m]
          env: [*node]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 65534
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - *sys
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        # Only links, whose names give the pods' names. The logs that they point at are not mounted.
        - {name: log-names, hostPath: {path: /var/log/containers, type: Directory}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
