# PodGroups, with the names, fields and validation of kubernetes-sigs/scheduler-plugins' CRD.
# Either can be applied over the other.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
  annotations:
    # Deleting a CRD deletes all its objects.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Pods that start together or not at all. A pod joins with the label
            scheduling.x-k8s.io/pod-group, set to this object's name.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                minMember:
                  description: No member gets a node until this many can.
                  type: integer
                  format: int32
                  minimum: 1
                minResources:
                  description: >-
                    What the whole gang will ask for, with members that do not exist yet. It does
                    not start until that much is free.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$'
                scheduleTimeoutSeconds:
                  description: For how long a gang that has started keeps room for its other members.
                  type: integer
                  format: int32
            status:
              type: object
              properties:
                phase:
                  description: Pending, Scheduling, Running, Finished or Failed.
                  type: string
                running: {description: Members in phase Running., type: integer, format: int32}
                succeeded: {description: Members in phase Succeeded., type: integer, format: int32}
                failed: {description: Members in phase Failed., type: integer, format: int32}
                scheduleStartTime:
                  description: When minMember members first existed.
                  type: string
                  format: date-time
                occupiedBy:
                  description: The owner of its members, as NAMESPACE/NAME.
                  type: string
