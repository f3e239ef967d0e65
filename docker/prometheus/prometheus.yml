global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: colorfast
    static_configs:
      - targets: ["gateway:8000"]
      - targets: ["sidecar:8000"]
        labels: {optional: "true"}
