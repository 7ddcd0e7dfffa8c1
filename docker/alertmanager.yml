route:
  receiver: team
  group_by: [alertname]
  group_wait: 1s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  - name: team
    # Put your own receiver here: a webhook, Slack, e-mail or a pager.
    webhook_configs:
      - url: http://host.docker.internal:9094/alerts
