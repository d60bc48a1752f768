# Two replicas of a model that spans three hosts. Each replica is a group: the leader llm-0 and
# the workers llm-0-1 and llm-0-2. A new image restarts one group at a time on the nodes it has.
# nginx stands in for the model server; a real one would also ask for GPUs.
apiVersion: apps.tkestack.io/v1
kind: TApp
metadata:
  name: llm
spec:
  replicas: 2
  serviceName: llm-peers
  group:
    size: 3
    # The workers of a leader that follows `default` follow `worker`.
    workerTemplates:
      default: worker
  template:
    metadata:
      labels: {app: llm}
    spec:
      containers:
        - name: server
          image: nginx:1.27
          readinessProbe:
            httpGet: {port: 80}
  templatePool:
    worker:
      metadata:
        labels: {app: llm}
      spec:
        containers:
          - name: server
            image: nginx:1.27
            # TAPP_GROUP_SIZE and TAPP_MEMBER_INDEX are set too.
            env:
              - name: HEAD_ADDRESS
                value: $(TAPP_LEADER_ADDRESS):6379
---
# Members must find each other before they are Ready.
apiVersion: v1
kind: Service
metadata:
  name: llm-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: llm}
---
# Clients talk to leaders only.
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm, tapp.tkestack.io/role: leader}
  ports:
    - port: 80
---
# A disruption budget counts pods, but takes a percentage or maxUnavailable from the number of
# groups. So give it a number: all pods but one. Evicting that one restarts its whole group, and
# nothing more can be evicted until the group is back.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: llm
spec:
  minAvailable: 5
  selector:
    matchLabels: {app: llm}
