# A cache: one replica and no disk, since the servers answer the same without it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: colorfast-redis
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: colorfast-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: colorfast-redis}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2-alpine
          args:
            [redis-server, --requirepass, $(REDIS_PASSWORD), --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: colorfast-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 100m, memory: 640Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            tcpSocket: {port: redis}
          livenessProbe:
            tcpSocket: {port: redis}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: colorfast-redis
spec:
  selector: {app.kubernetes.io/name: colorfast-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
