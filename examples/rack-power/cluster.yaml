apiVersion: example.com/v1
kind: Rack
metadata: {name: a}
spec: {watts: 300}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels: {example.com/rack: a}
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: example.com/v1
kind: Rack
metadata: {name: b}
spec: {watts: 900}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b
  labels: {example.com/rack: b}
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: example.com/v1
kind: Rack
metadata: {name: c}
spec: {watts: 2000}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-c
  labels: {example.com/rack: c}
status:
  allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  schedulerName: berth
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: "4"}
