# List this under `components` if you serve no generator, without which the sidecar refuses to start.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: colorfast}
    patch: "- {op: remove, path: /spec/template/spec/containers/1}"
  - target: {kind: Service, name: colorfast}
    patch: "- {op: remove, path: /spec/ports/1}"
  - target: {kind: HorizontalPodAutoscaler, name: colorfast}
    patch: "- {op: remove, path: /spec/metrics/1}"
