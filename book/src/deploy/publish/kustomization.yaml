apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, daemonset.yaml]
images:
  - {name: localhost/cgperf, newName: localhost/cgperf, newTag: 0.1.0} # Set newName to where you pushed it.
