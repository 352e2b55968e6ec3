# PodGroups under Volcano's names, for operators that write them in a cluster without Volcano.
# Volcano's own CRD can be applied over it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
  annotations:
    # Deleting a CRD deletes all its objects.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
  versions:
    # No status subresource, as in Volcano: operators create a group with its first phase.
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Pods that start together or not at all. A pod joins with the annotation
            scheduling.k8s.io/group-name, set to this object's name.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              # Berth names a field that it cannot honour. Pruned, that would go unnoticed.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember:
                  description: No member gets a node until this many can.
                  type: integer
                  format: int32
                  minimum: 0
                minTaskMember:
                  description: How many of those must have each value of volcano.sh/task-spec.
                  type: object
                  additionalProperties: {type: integer, format: int32}
                minResources:
                  description: >-
                    What the whole gang will ask for, with members that do not exist yet. It does
                    not start until that much is free.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    pattern: '^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$'
                networkTopology:
                  description: The network domain that all members share.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    mode:
                      description: Whether the gang requires that domain, or only prefers it.
                      type: string
                      enum: [hard, soft]
                      default: hard
                    highestTierAllowed:
                      description: A place in Berth's topologyKeys, from 1.
                      type: integer
                      minimum: 0
                    highestTierName:
                      description: One of Berth's topologyKeys, with or without its prefix.
                      type: string
                queue: {description: It has no effect with Berth., type: string}
                priorityClassName: {description: It has no effect with Berth., type: string}
            status:
              type: object
              properties:
                phase:
                  description: Inqueue, Running, Unknown or Completed, once Berth has seen the group.
                  type: string
                running: {description: Members in phase Running., type: integer, format: int32}
                succeeded: {description: Members in phase Succeeded., type: integer, format: int32}
                failed: {description: Members in phase Failed., type: integer, format: int32}
                conditions:
                  description: Scheduled, or Unschedulable with the reason why the gang waits.
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      transitionID: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
