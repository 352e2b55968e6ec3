# Dynamic Resource Allocation. A driver installs the first two objects; here they are made by hand.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fpga.example.com
spec:
  selectors:
    - cel: {expression: device.driver == "fpga.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: node-c2-fpgas
spec:
  driver: fpga.example.com
  nodeName: node-c2
  pool: {name: node-c2, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: fpga-0, capacity: {memory: {value: 16Gi}}}
    - {name: fpga-1, capacity: {memory: {value: 64Gi}}}
---
# Only fpga-1 is large enough. To see the allocation: kubectl get resourceclaim large-fpga -o yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: large-fpga
spec:
  devices:
    requests:
      - name: fpga
        exactly:
          deviceClassName: fpga.example.com
          selectors:
            - cel:
                expression: device.capacity["fpga.example.com"].memory.isGreaterThan(quantity("32Gi"))
---
apiVersion: v1
kind: Pod
metadata:
  name: encoder
spec:
  schedulerName: berth
  resourceClaims:
    - {name: fpga, resourceClaimName: large-fpga}
  containers:
    - name: encoder
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: 250m, memory: 256Mi}
        claims: [{name: fpga}]
