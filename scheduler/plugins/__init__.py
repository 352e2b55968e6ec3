"""One policy a module, under kube-scheduler's plugin names."""
