"""Berth and the real kube-scheduler, on the same workloads."""
