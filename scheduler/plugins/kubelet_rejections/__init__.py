"""KubeletRejections, with its table of the pods that kubelets have rejected."""
