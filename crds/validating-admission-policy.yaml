---
# Source: tapp/templates/deletion-protection.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tapp-deletion-protection
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    client.lifecycle.config.k8s.io/deletion: detach
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [DELETE]
  validations:
    # The CRD needs no label, so it stays protected when an older release's manifest is applied over it.
    - expression: >-
        oldObject.metadata.?labels[?"tapp.tkestack.io/deletion-protection"]
        .orValue(string(oldObject.metadata.name == "tapps.apps.tkestack.io")) == "false"
      reason: Forbidden
      message: >-
        deleting it would delete its TApps and their pods. If this is a prune, see the upgrade steps in the changelog.
        To delete them, run kubectl label --overwrite on it with tapp.tkestack.io/deletion-protection=false. DO NOT
        REPEAT a command that also deleted this policy
---
# Source: tapp/templates/deletion-protection.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tapp-deletion-protection
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    client.lifecycle.config.k8s.io/deletion: detach
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: tapp-deletion-protection
  validationActions: [Deny]

