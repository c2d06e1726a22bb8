apiVersion: v1
kind: Pod
metadata: {name: neighbour}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      # CPU 3 is on the database's NUMA node here.
      command: [sh, -c, "taskset -c 3 fallocate -l 24M /pages/taken && sleep 3000"]
      resources: {limits: {memory: 64Mi, hugepages-2Mi: 24Mi}}
      volumeMounts: [{name: pages, mountPath: /pages}]
      readinessProbe: {exec: {command: [sh, -c, "test -s /pages/taken"]}, periodSeconds: 3, timeoutSeconds: 30}
  volumes: [{name: pages, emptyDir: {medium: HugePages}}]
