apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: colorfast
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: colorfast}
  minReplicas: 2
  maxReplicas: 10
  # By container, since an idle one would hide a busy one in the pod's average.
  metrics:
    - type: ContainerResource
      containerResource:
        container: gateway
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
    - type: ContainerResource
      containerResource:
        container: sidecar
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: colorfast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: colorfast}
