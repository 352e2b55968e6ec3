"""The real kube-scheduler as the reference: running it, and reading its verdicts."""
