# The gateway gets a GPU. The sidecar shares its image, so that a node pulls only one, and stays on the CPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - name: colorfast
    newTag: gpu
patches:
  - path: gateway.yaml
  # One Python process feeds the GPU and is saturated near one core, which is half of the gateway's request.
  - target: {kind: HorizontalPodAutoscaler, name: colorfast}
    patch: |
      - {op: replace, path: /spec/metrics/0/containerResource/target/averageUtilization, value: 40}
