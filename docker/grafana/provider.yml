apiVersion: 1
providers:
  - { name: reward-server, type: file, options: { path: /etc/dashboards } }
