"""Choosing pods to evict for a pod that does not fit."""
