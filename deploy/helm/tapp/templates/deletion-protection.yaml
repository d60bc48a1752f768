{{- /*
kubectl ignores the annotations that keep an object, so the API server refuses the deletion instead. The policy is
installed and kept with the CRD, so that it outlives the controller.
`helm upgrade --reuse-values` may leave crd.deletionProtection unset, hence the default.
*/}}
{{- if and .Values.crd.install (dig "deletionProtection" true .Values.crd) }}
{{- $keepAnnotations := (.Files.Get "files/crd.yaml" | fromYaml).metadata.annotations }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tapp-deletion-protection
  annotations:
    {{- toYaml $keepAnnotations | nindent 4 }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tapp-deletion-protection
  annotations:
    {{- toYaml $keepAnnotations | nindent 4 }}
spec:
  policyName: tapp-deletion-protection
  validationActions: [Deny]
{{- end }}
