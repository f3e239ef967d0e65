# Every replica mounts this at /bundles. Patch in a storage class or a volume that many nodes can share.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: colorfast-bundles
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
