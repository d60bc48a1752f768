# Instances with settings of their own: 0 is the primary and gets more memory, and 2 is stopped.
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: cache
spec:
  replicas: 3
  # Every template must match the selector.
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache, role: replica}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
          resources:
            limits: {memory: 64Mi}
  templatePool:
    primary:
      metadata:
        labels: {app: cache, role: primary}
      spec:
        containers:
          - name: nginx
            image: nginx:1.27
            resources:
              limits: {memory: 128Mi}
  templates:
    "0": primary
  # No pod runs for this id until the entry goes.
  statuses:
    "2": Killed
