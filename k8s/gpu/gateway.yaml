apiVersion: apps/v1
kind: Deployment
metadata:
  name: colorfast
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: gateway
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
