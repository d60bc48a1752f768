# Each pod has a claim of its own (data-db-0, data-db-1) and a DNS name (db-0.db).
# The claims outlive the pods, a scale-down and the TApp itself.
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
---
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: db
spec:
  replicas: 2
  serviceName: db
  # db-1 is created once db-0 is available.
  podManagementPolicy: OrderedReady
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        # storageClassName: standard
        resources:
          requests:
            # Raise it to grow every claim, if the storage class allows that.
            storage: 1Gi
