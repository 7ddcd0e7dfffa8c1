name: reward-server

services:
  reward-server:
    build: { context: .., dockerfile: docker/Dockerfile }
    # The ports are published on loopback alone. REWARD_API_KEY still applies where it is set.
    command: [serve, --host, 0.0.0.0, --no-auth]
    # The journal's index is kept for each host name.
    hostname: reward-server
    env_file: [{ path: .env, required: false }]
    environment:
      JUDGE_API_BASE: ${JUDGE_API_BASE:?Set it in docker/.env}
      JUDGE_MODEL: ${JUDGE_MODEL:?Set it in docker/.env}
      JUDGE_API_KEY: ${JUDGE_API_KEY:-}
      REWARD_API_KEY: ${REWARD_API_KEY:-}
      REWARD_ALERT_WEBHOOK_URL: ${REWARD_ALERT_WEBHOOK_URL:-}
      REDIS_URL: redis://redis:6379/0
      REWARD_JOURNAL: /data/journal
      XDG_CACHE_HOME: /data/cache
    ports: ["127.0.0.1:6013-6015:6013-6015"]
    volumes: ["journal:/data"]
    depends_on: [redis]
    # Lets JUDGE_API_BASE name a judge on a Linux host.
    extra_hosts: ["host.docker.internal:host-gateway"]
    # Requests get 25 s, and then the cache, the journal and the alerts are flushed.
    stop_grace_period: 45s
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory, 2gb, --maxmemory-policy, volatile-lru]
    volumes: ["redis:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.27.0
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro", "alertmanager:/alertmanager"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/reward-server.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/reward-server.yml:ro
      - ./grafana/dashboard.json:/etc/dashboards/reward-server.json:ro
    restart: unless-stopped

volumes: { journal: {}, redis: {}, prometheus: {}, alertmanager: {} }
