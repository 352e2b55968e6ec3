# The toleration lets this pod onto the GPU pool; its request for GPUs keeps it off the other nodes.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  schedulerName: berth
  tolerations:
    - {key: dedicated, value: gpu, effect: NoSchedule}
  containers:
    - name: trainer
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "2", memory: 8Gi}
        limits: {nvidia.com/gpu: 2}
