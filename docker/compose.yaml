# From the repository root: docker compose -f docker/compose.yaml up --build
name: colorfast

x-server: &server
  build:
    context: ..
    dockerfile: docker/Dockerfile.cpu
  environment:
    COLORFAST_REDIS: redis://redis:6379
    # Safe only because every port below is published on loopback. Keys, once set, are required all the same.
    COLORFAST_ALLOW_ANONYMOUS: "true"
    COLORFAST_API_KEYS: ${COLORFAST_API_KEYS:-}
    COLORFAST_BUNDLES: ${COLORFAST_BUNDLES:-}
  volumes:
    - ${BUNDLE_FOLDER:-../colorfast/builtin}:/bundles:ro
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s
  restart: unless-stopped
  depends_on: [redis]

services:
  gateway:
    <<: *server
    command: [serve, --only, classify, --grpc-port, "8001"]
    # On the host, 8001 is the sidecar's.
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8002:8001"]

  sidecar:
    <<: *server
    command: [serve, --only, reconstruct]
    ports: ["127.0.0.1:8001:8000"]

  redis:
    image: redis:7.2-alpine
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/colorfast.json
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    depends_on: [prometheus]
