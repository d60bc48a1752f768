{{- define "tapp.name" -}}
{{- if contains "tapp" .Release.Name -}}
{{ printf "%s-controller" (.Release.Name | trimSuffix "-controller") }}
{{- else -}}
{{ printf "%s-tapp-controller" (.Release.Name | trunc 47 | trimSuffix "-") }}
{{- end -}}
{{- end -}}

{{- define "tapp.labels" -}}
app.kubernetes.io/name: tapp-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tapp.metadata" -}}
name: {{ include "tapp.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tapp.labels" . | nindent 2 }}
{{- end -}}

{{- define "tapp.monitoringMetadata" -}}
{{ include "tapp.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "tapp.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tapp.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}
