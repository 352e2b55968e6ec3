"""The built-in workloads and PodGroups that stand for an operator's custom resource."""
