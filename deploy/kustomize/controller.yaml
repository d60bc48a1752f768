---
# Source: tapp/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tapp-controller
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tapp-controller
      app.kubernetes.io/instance: "tapp"
---
# Source: tapp/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tapp-controller
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tapp-controller
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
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
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tapp-controller-view
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [apps.tkestack.io]
    resources: [tapps, tapps/status, tapps/scale]
    verbs: [get, list, watch]
---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tapp-controller-edit
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [apps.tkestack.io]
    resources: [tapps, tapps/scale]
    verbs: [create, update, patch, delete, deletecollection]

---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tapp-controller
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tapp-controller
subjects:
  - kind: ServiceAccount
    name: tapp-controller
    namespace: "tapp-system"
---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tapp-controller-lease
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
rules:
  # RBAC cannot limit create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["tapp-controller"]
    verbs: [get, update]
---
# Source: tapp/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tapp-controller-lease
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tapp-controller-lease
subjects:
  - kind: ServiceAccount
    name: tapp-controller
    namespace: "tapp-system"
---
# Source: tapp/templates/controller.yaml
apiVersion: v1
kind: Service
metadata:
  name: tapp-controller
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
spec:
  selector:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics

---
# Source: tapp/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tapp-controller
  namespace: "tapp-system"
  labels:
    app.kubernetes.io/name: tapp-controller
    app.kubernetes.io/instance: "tapp"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tapp-controller
      app.kubernetes.io/instance: "tapp"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tapp-controller
        app.kubernetes.io/instance: "tapp"
    spec:
      serviceAccountName: tapp-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: "tapp-controller:0.1.4"
          imagePullPolicy: IfNotPresent
          args:
            - --log-format=text
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tapp-controller
              app.kubernetes.io/instance: "tapp"
