apiVersion: apps/v1
kind: Deployment
metadata:
  name: colorfast
spec:
  # A pod goes before its replacement comes, since there may be no spare GPU for both.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: gateway
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
