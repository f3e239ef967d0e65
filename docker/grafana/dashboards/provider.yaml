apiVersion: 1
providers:
  - name: colorfast
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
