# Each of two teams is guaranteed 8 GPUs, and may borrow any that are idle.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: scheduler.berth/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  namespaces: [vision]
  quotas:
    - guaranteed: {nvidia.com/gpu: 8}
---
apiVersion: scheduler.berth/v1alpha1
kind: Queue
metadata:
  name: speech
spec:
  namespaces: [speech]
  quotas:
    - guaranteed: {nvidia.com/gpu: 8}
