# Two replicas and their Redis. Clients use target="127.0.0.1:50051,127.0.0.1:50052" and the same token.
#   MASK_SERVICE_TOKEN=$(openssl rand -hex 16) docker compose --file deploy/compose.yaml up --build
name: maskwire

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    MASK_SERVICE_TOKEN: ${MASK_SERVICE_TOKEN:?set it to the token that clients will send}
    # The ports are published on loopback alone. Before you publish one further, replace this with
    # MASK_SERVICE_TLS_CERT and MASK_SERVICE_TLS_KEY.
    MASK_SERVICE_ALLOW_INSECURE: "true"
    MASK_SERVICE_REDIS: redis://redis:6379
    MASK_SERVICE_METRICS_LISTEN: 0.0.0.0:9090
  tmpfs: [/tmp]
  networks: [default, cache]
  stop_grace_period: 15s

services:
  masks-1:
    <<: *replica
    ports: ["127.0.0.1:50051:50051"]
  masks-2:
    <<: *replica
    ports: ["127.0.0.1:50052:50051"]
  redis:
    <<: *confined
    image: redis:7.2-alpine
    user: "999:999"
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    networks: [cache]

networks:
  cache:
    internal: true
