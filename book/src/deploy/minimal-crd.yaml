# A stand-in for trying things out, which checks less than the real CRD of the noderesourcetopology-api project.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests only"}
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies, singular: noderesourcetopology}
  versions:
    - name: v1alpha1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          required: [topologyPolicies, zones]
          properties: &properties
            topologyPolicies: {type: array, items: {type: string}}
            attributes: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
            zones: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, required: [zones], properties: *properties}
