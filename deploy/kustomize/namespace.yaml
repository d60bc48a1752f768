apiVersion: v1
kind: Namespace
metadata:
  name: tapp-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # Deleting the namespace would delete any workload in it. This label stops kubectl, and the annotations other tools.
    tapp.tkestack.io/deletion-protection: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    client.lifecycle.config.k8s.io/deletion: detach
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
