# Instance 0 tries the next release while the others stay on the default template.
# To roll it out to all, run `kubectl tapp promote shop canary`; to give it up, remove the pin.
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: shop
spec:
  replicas: 3
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
  # A pool entry is a whole template: it inherits nothing.
  templatePool:
    canary:
      metadata:
        labels: {app: shop, track: canary}
      spec:
        containers:
          - name: nginx
            image: nginx:1.28
  templates:
    "0": canary
