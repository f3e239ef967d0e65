# Callers and Prometheus need the label colorfast-client=true, on their pod here or on their namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: colorfast
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: colorfast}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {colorfast-client: "true"}
        - namespaceSelector:
            matchLabels: {colorfast-client: "true"}
      ports: [{port: 8000}, {port: 8001}, {port: 8002}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: colorfast-redis}
      ports: [{port: 6379}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: colorfast-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: colorfast-redis}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: colorfast}
      ports: [{port: 6379}]
