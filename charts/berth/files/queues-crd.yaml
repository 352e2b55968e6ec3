apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduler.berth
  annotations:
    # Deleting a CRD deletes all its objects.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: scheduler.berth
  scope: Cluster
  # Other schedulers have a resource called queues too.
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [berthqueue, berthqueues]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Covered, type: integer, jsonPath: .status.covered}
        - {name: Borrowing, type: integer, jsonPath: .status.borrowing}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One team's share of the cluster.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [namespaces]
              properties:
                namespaces:
                  description: The team's namespaces. "*" is all that no Queue names, except kube-system.
                  type: array
                  x-kubernetes-list-type: set
                  minItems: 1
                  maxItems: 1000
                  items: {type: string, maxLength: 63, pattern: '^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$'}
                weight:
                  description: The team's claim on spare room, against other teams' weights.
                  type: integer
                  minimum: 1
                  maximum: 1000
                  default: 1
                minRunSeconds:
                  description: >-
                    The team's borrowing job is not reclaimed until it has run this long,
                    or the job that claims its room has waited this long.
                  type: integer
                  minimum: 0
                  maximum: 86400
                  default: 0
                quotas:
                  description: A pod is charged to the first quota that selects its node.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    properties:
                      nodeSelector:
                        description: Node labels. None selects every node.
                        type: object
                        maxProperties: 16
                        additionalProperties: {type: string, maxLength: 63}
                      guaranteed:
                        description: What the team may take back from borrowers, up to its limit.
                        type: object
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          anyOf: [{type: integer}, {type: string}]
                          minimum: 0
                          pattern: '^[0-9]+(\.[0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$'
                      limit:
                        description: The most that it may hold. A resource that is not named has no limit.
                        type: object
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          anyOf: [{type: integer}, {type: string}]
                          minimum: 0
                          pattern: '^[0-9]+(\.[0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$'
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                covered: {description: Running jobs within the guarantee., type: integer}
                borrowing: {description: Other running jobs., type: integer}
                waiting: {description: Jobs with no node and no gate., type: integer}
                used:
                  description: What is charged to each quota, in the order of spec.quotas.
                  type: array
                  items: {type: object, additionalProperties: {type: string}}
                conditions:
                  description: >-
                    Valid is false if the spec has a mistake.
                    FitsNodes is false if today's nodes cannot serve a quota.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                      lastTransitionTime: {type: string, format: date-time}
