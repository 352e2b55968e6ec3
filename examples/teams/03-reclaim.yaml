# Asks for 4 GPUs within the guarantee, so Berth evicts two of vision's borrowing pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: transcribe
  namespace: speech
spec:
  replicas: 2
  selector:
    matchLabels: {app: transcribe}
  template:
    metadata:
      labels: {app: transcribe}
    spec:
      schedulerName: berth
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations:
        - {key: dedicated, value: gpu, effect: NoSchedule}
      containers:
        - name: transcribe
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 2}
