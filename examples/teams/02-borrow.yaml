# Takes all 16 H100s while speech is idle: 8 within the guarantee, and 8 borrowed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: segment
  namespace: vision
spec:
  replicas: 8
  selector:
    matchLabels: {app: segment}
  template:
    metadata:
      labels: {app: segment}
    spec:
      schedulerName: berth
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      tolerations:
        - {key: dedicated, value: gpu, effect: NoSchedule}
      containers:
        - name: segment
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 2}
