# Two replicas and their Redis. Clients use target="127.0.0.1:50051,127.0.0.1:50052" and the same token.
#   MASK_SERVICE_TOKEN=$(openssl rand -hex 16) docker compose --file deploy/compose.yaml up --build
# With `--profile worker` and MASKWIRE_API_KEY, `maskwire serve` answers at http://127.0.0.1:8000/v1 too. MODEL names its model.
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
  worker:
    <<: *confined
    profiles: [worker]
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: worker
    command:
      - --model=${MODEL:-ibm-granite/granite-4.0-350m}
      - --listen=0.0.0.0:8000
      - --target=masks-1:50051,masks-2:50051
      - --allow-insecure
    environment:
      # It refuses to start without one. Compose would demand a required variable even when the profile is off.
      MASKWIRE_API_KEY: ${MASKWIRE_API_KEY:-}
      MASK_SERVICE_TOKEN: ${MASK_SERVICE_TOKEN}
    depends_on: [masks-1, masks-2]
    ports: ["127.0.0.1:8000:8000"]
    tmpfs: [/tmp]
    volumes: ["models:/models"]
    stop_grace_period: 40s
  redis:
    <<: *confined
    image: redis:7.2-alpine
    user: "999:999"
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    networks: [cache]

volumes:
  models:

networks:
  cache:
    internal: true
