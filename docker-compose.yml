# `docker compose up` runs Kafka, Redis and a worker.
# `docker compose --profile demo up` adds a second worker, with simulated traffic in a namespace of its own.

x-nextpage: &nextpage
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *nextpage
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:6066/readyz')"]
    interval: 10s
    timeout: 5s
    retries: 3
    start_period: 60s

# These override .env, which may also configure commands that run on the host.
x-network-settings: &network-settings
  NEXTPAGE_KAFKA: kafka:19092
  NEXTPAGE_REDIS: redis://redis:6379
  NEXTPAGE_HOST: 0.0.0.0
  NEXTPAGE_PORT: "6066"
  NEXTPAGE_PUBLIC_HOST: 0.0.0.0
  NEXTPAGE_PUBLIC_PORT: "6067"
  # The ports are published only on 127.0.0.1. Set NEXTPAGE_TOKEN before you publish 6066 elsewhere.
  NEXTPAGE_ALLOW_UNAUTHENTICATED: "true"

x-demo-settings: &demo-settings
  <<: *network-settings
  NEXTPAGE_NAMESPACE: compose-demo

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: nextpage-compose-kafkA
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # HOST is for programs on this machine, and COMPOSE for the other containers.
      KAFKA_LISTENERS: HOST://:9092,COMPOSE://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,COMPOSE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,COMPOSE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: COMPOSE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xmx512m
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9092"]
      interval: 10s
      timeout: 20s
      retries: 6
      start_period: 60s

  redis:
    image: redis:8.10.2-alpine
    restart: unless-stopped
    command: [
      redis-server, --appendonly, "yes", --maxmemory-policy, noeviction,
      --rdbcompression, "no", --auto-aof-rewrite-min-size, 1gb, --save, "",
    ]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      timeout: 3s
      retries: 12

  worker:
    <<: *worker
    restart: unless-stopped
    ports: ["127.0.0.1:6066:6066", "127.0.0.1:6067:6067"]
    volumes: ["jit-cache:/var/cache/nextpage"]
    env_file: [{path: .env, required: false}]
    environment:
      <<: *network-settings
      # Every setting can come from .env. These can also come from your shell.
      NEXTPAGE_NAMESPACE:
      NEXTPAGE_TOPIC:
      NEXTPAGE_RETENTION:
      NEXTPAGE_WINDOW:
      NEXTPAGE_LATENESS:
      NEXTPAGE_SESSION_GAP:
      NEXTPAGE_HALF_LIFE:
      NEXTPAGE_STRATEGY:
      NEXTPAGE_SITE:
      NEXTPAGE_IGNORE:
      NEXTPAGE_PREFETCH:
      NEXTPAGE_NO_PREFETCH:
      NEXTPAGE_ONLY:
      NEXTPAGE_TRUSTED_PROXIES:
      NEXTPAGE_TOKEN:

  # The demo reads neither .env nor your shell, so it cannot reach your topics or your model.
  demo:
    <<: *worker
    profiles: [demo]
    ports: ["127.0.0.1:6076:6066"]
    environment: *demo-settings

  traffic:
    <<: *nextpage
    profiles: [demo]
    environment: *demo-settings
    entrypoint:
      - sh
      - -c
      - nextpage simulate --events 200000 --start $$(date -d '4 hours ago' +%s) | nextpage replay -
    depends_on:
      demo: {condition: service_healthy}

volumes:
  kafka:
  redis:
  jit-cache:
