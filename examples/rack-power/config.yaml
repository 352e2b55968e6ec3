apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: RackPower}]
    pluginConfig:
      - name: RackPower
        args: {minimum: 500}
