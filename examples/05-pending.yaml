# Stays Pending: it needs a GPU, but does not tolerate the GPU pool's taint.
# It runs as soon as a GPU node loses that: kubectl taint node gpu-b1 dedicated-
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  schedulerName: berth
  containers:
    - name: notebook
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {nvidia.com/gpu: 1}
