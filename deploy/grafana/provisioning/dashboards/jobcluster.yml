apiVersion: 1
providers:
  - name: jobcluster
    type: file
    options:
      path: /etc/grafana/dashboards
