# The control-plane node serves as the ordinary node. cluster.py gives both their labels and GPUs.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        nodeRegistration:
          taints: []
      # On a busy machine these two would miss a renewal of their Lease, and exit.
      - |
        apiVersion: kubeadm.k8s.io/v1beta3
        kind: ClusterConfiguration
        controllerManager: {extraArgs: {leader-elect: "false"}}
        scheduler: {extraArgs: {leader-elect: "false"}}
  - role: worker
    kubeadmConfigPatches:
      - |
        kind: JoinConfiguration
        nodeRegistration:
          taints: [{key: dedicated, value: gpu, effect: NoSchedule}]
