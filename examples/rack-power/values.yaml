config:
  profiles:
    - plugins:
        multiPoint:
          enabled: [{name: RackPower}]
      pluginConfig:
        - name: RackPower
          args: {minimum: 500}
rbac:
  extraRules:
    - apiGroups: [example.com]
      resources: [racks]
      verbs: [list, watch]
