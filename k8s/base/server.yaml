apiVersion: apps/v1
kind: Deployment
metadata:
  name: colorfast
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: colorfast}
  template:
    metadata:
      labels: {app.kubernetes.io/name: colorfast}
    spec:
      # The Service's link variables would include COLORFAST_PORT=tcp://..., which the server reads as its port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop sleep, while endpoints forget the pod, and then the drain: the longest deadline plus five seconds.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: colorfast}
      # With no CPU limit a container sees every core of its node, so --threads repeats the request.
      containers:
        - name: gateway
          image: colorfast
          args: [serve, --only, classify, --port, "8000", --grpc-port, "8002", --threads, "2"]
          ports:
            - {name: classify, containerPort: 8000}
            - {name: grpc, containerPort: 8002}
          envFrom:
            - configMapRef: {name: colorfast}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: colorfast-redis, key: password}
            - name: COLORFAST_REDIS
              value: redis://:$(REDIS_PASSWORD)@colorfast-redis:6379
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 3Gi}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: classify}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: classify}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: classify}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: api-keys, mountPath: /secrets, readOnly: true}
            - {name: scratch, mountPath: /tmp}
        - name: sidecar
          image: colorfast
          args: [serve, --only, reconstruct, --port, "8001", --threads, "1", --device, cpu]
          ports:
            - {name: reconstruct, containerPort: 8001}
          envFrom:
            - configMapRef: {name: colorfast}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: colorfast-redis, key: password}
            - name: COLORFAST_REDIS
              value: redis://:$(REDIS_PASSWORD)@colorfast-redis:6379
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: reconstruct}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: reconstruct}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: reconstruct}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: api-keys, mountPath: /secrets, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: colorfast-bundles, readOnly: true}
        - name: api-keys
          secret: {secretName: colorfast-api-keys}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: colorfast
  labels: {app.kubernetes.io/name: colorfast}
spec:
  selector: {app.kubernetes.io/name: colorfast}
  ports:
    - {name: classify, port: 8000, targetPort: classify}
    - {name: reconstruct, port: 8001, targetPort: reconstruct}
---
# gRPC clients expect port 8001, which in the pod and in the Service above is the sidecar's.
apiVersion: v1
kind: Service
metadata:
  name: colorfast-grpc
spec:
  selector: {app.kubernetes.io/name: colorfast}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
