# Two replicas behind nginx: docker compose -f compose.yaml -f compose.replicas.yaml up
services:
  reward-server:
    ports: !reset []
    deploy: { replicas: 2 }

  nginx:
    image: nginx:1.27-alpine
    ports: ["127.0.0.1:6013-6015:6013-6015"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      # nginx looks the replicas up when it starts.
      reward-server: { condition: service_healthy, restart: true }
    restart: unless-stopped
