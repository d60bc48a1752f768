{{- $name := include "tapp.name" . }}
{{- $namespace := .Values.watchNamespace }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tapp.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
rules:
  # Patch is for autoDeleteUnusedTemplate, and for migrating managed fields.
  - apiGroups: [apps.tkestack.io]
    resources: [tapps]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps.tkestack.io]
    resources: [tapps/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/status, pods/resize]
    verbs: [patch]
  # Pod templates are only ever dry-run.
  - apiGroups: [""]
    resources: [events, podtemplates]
    verbs: [create]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, patch, delete]
  {{- if not $namespace }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ $name }}
{{ include "tapp.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["tapp-controller{{ with $namespace }}-{{ . }}{{ end }}"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-lease
{{ include "tapp.subjects" . }}
{{- if and .Values.rbac.aggregate (not $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [apps.tkestack.io]
    resources: [tapps, tapps/status, tapps/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- include "tapp.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [apps.tkestack.io]
    resources: [tapps, tapps/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
