global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: chio
    metrics_path: /admin/metrics
    authorization:
      # Beside this file. It holds the edge's CHIO_ADMIN_READ_TOKEN.
      credentials_file: chio-read-token
    static_configs:
      - targets: ["127.0.0.1:8932"]
