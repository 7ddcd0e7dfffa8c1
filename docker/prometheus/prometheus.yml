global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{ targets: ["alertmanager:9093"] }]

scrape_configs:
  # One port per process: each port serves the metrics of every lane.
  - job_name: reward-server
    dns_sd_configs: [{ names: [reward-server], type: A, port: 6013 }]
