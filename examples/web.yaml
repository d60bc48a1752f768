# Three pods, web-0 to web-2. Change the image and apply again: each pod is drained and
# restarted where it is, one after another, and keeps its UID, IP and node.
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: web
spec:
  replicas: 3
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
          # The rollout moves on once this passes.
          readinessProbe:
            httpGet:
              port: 80
            periodSeconds: 1
