scrape_configs:
  - job_name: chio
    scrape_interval: 15s
    metrics_path: /admin/metrics
    authorization:
      # Beside this file. It holds the edge's CHIO_ADMIN_READ_TOKEN.
      credentials_file: chio-read-token
    static_configs:
      - targets: ["127.0.0.1:8932"]
