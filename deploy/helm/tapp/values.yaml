image:
  # Where you pushed the image: see docs/install.md.
  repository: tapp-controller
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# Manage one namespace only, with a Role instead of a ClusterRole.
watchNamespace: ""

crd:
  # Install and upgrade the CRD. Uninstalling leaves it. Set false for every release in a cluster but one.
  install: true
  # With the CRD, install a ValidatingAdmissionPolicy that refuses its deletion. Uninstalling leaves that too,
  # and so does setting this to false later.
  deletionProtection: true

rbac:
  # Let the built-in view, edit and admin roles use TApps. Not done with watchNamespace.
  aggregate: true

logFormat: text
extraArgs: []
env: []

# Enough for 10,000 pods: see docs/performance.md.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for whatever selects them.
  labels: {}
