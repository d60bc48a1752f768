{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tapp.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tapp.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      # Keeps each TApp's namespace, which the controller's own would replace.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tapp.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tapp.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  tapp.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
