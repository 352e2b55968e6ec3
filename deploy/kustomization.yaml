apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - berth.yaml
images:
  - name: berth
    newName: berth # where you pushed the image
