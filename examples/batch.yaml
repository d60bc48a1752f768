# Three shards that each run once. status.statuses shows Succ or Failed for each, and a finished
# shard never runs again unless you stop and start it. The pods go when all have finished.
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: report
spec:
  replicas: 3
  template:
    spec:
      # With Never, a shard that fails stays Failed.
      restartPolicy: OnFailure
      containers:
        - name: shard
          image: busybox:1.37
          command: [sh, -c, 'echo "working on shard $SHARD"; sleep 2']
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
