apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sleep, "3000"]
      resources: {limits: {cpu: 1, memory: 64Mi, hugepages-2Mi: 32Mi}}
