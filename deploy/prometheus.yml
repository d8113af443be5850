global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: chio
    metrics_path: /admin/metrics
    # For an edge without TLS, remove these two lines. chio.crt is its certificate, beside this file.
    scheme: https
    tls_config: {ca_file: chio.crt}
    authorization:
      # Beside this file. It holds the token of an operator with the role `read`.
      credentials_file: chio-read-token
    static_configs:
      - targets: ["127.0.0.1:8932"]
