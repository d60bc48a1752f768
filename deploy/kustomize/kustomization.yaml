apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  # What the chart renders, but for the CRD, which is in ../../crds. `deploy/kustomize/generate` regenerates it.
  - controller.yaml
images:
  - name: tapp-controller
    # Where you pushed the image: see docs/install.md.
    newName: tapp-controller
