# docs/containers.md shows the overlay that names your image and bundles, and the two secrets to make.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - scaling.yaml
  - bundles.yaml
  - redis.yaml
  - network.yaml
images:
  - name: colorfast
    newTag: cpu
configMapGenerator:
  - name: colorfast
    literals:
      # The server refuses to start until an overlay sets COLORFAST_BUNDLES.
      - COLORFAST_REQUIRE_BUNDLES=true
      - COLORFAST_ALLOW_UNDEFENDED=false
      - COLORFAST_REQUIRE_FLAGS=true
      - COLORFAST_WEB_PAGE=false
      - COLORFAST_API_KEYS_FILE=/secrets/api-keys
