global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for a cluster's nodes and its etcd: the dashboards and alerts select by it.
  - job_name: jobcluster
    static_configs:
      - targets: ["node-1:7071", "node-2:7071", "node-3:7071", "etcd:2381"]
