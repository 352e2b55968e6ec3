"""KubeSchedulerConfiguration v1."""
