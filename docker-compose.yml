# loopplan on one machine. docs/operating.md says how to make the two files that it needs: `.env` and `loopplan.toml`.
name: loopplan

x-checked: &checked
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 60s

x-loopplan: &loopplan
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, records]
  # Any other setting, and providers' keys, come from the same file as the secrets.
  env_file: [{path: .env, required: false}]
  volumes:
    # Docker would otherwise make a folder in place of a missing file.
    - {type: bind, source: ./loopplan.toml, target: /etc/loopplan/loopplan.toml, read_only: true, bind: {create_host_path: false}}
  environment:
    LOOPPLAN_CONFIG: /etc/loopplan/loopplan.toml
    LOOPPLAN_SECRET: ${LOOPPLAN_SECRET:?put a random one in .env}
    LOOPPLAN_ENCRYPTION_KEYS: ${LOOPPLAN_ENCRYPTION_KEYS:?put a random one in .env}
    LOOPPLAN_MONGO_URI: mongodb://loopplan:${MONGO_PASSWORD:?put a random one in .env}@mongodb:27017/loopplan?replicaSet=loopplan&authSource=admin
    LOOPPLAN_TEMPORAL_ADDRESS: temporal:7233
    LOOPPLAN_TEMPORAL_UI_URL: ${LOOPPLAN_TEMPORAL_UI_URL:-http://127.0.0.1:8233}
    LOOPPLAN_PUBLIC_URL: ${LOOPPLAN_PUBLIC_URL:-http://127.0.0.1:8400}
    # For single sign-on, put all three in `.env`. The provider's redirect URI is LOOPPLAN_PUBLIC_URL/sign-in/oidc/callback.
    LOOPPLAN_OIDC_ISSUER: ${LOOPPLAN_OIDC_ISSUER:-}
    LOOPPLAN_OIDC_CLIENT_ID: ${LOOPPLAN_OIDC_CLIENT_ID:-}
    LOOPPLAN_OIDC_CLIENT_SECRET: ${LOOPPLAN_OIDC_CLIENT_SECRET:-}
    LOOPPLAN_METRICS_HOST: 0.0.0.0
    LOOPPLAN_METRICS_PORT: "9464"
    # An endpoint turns tracing on. Any other OTEL_ variable can go in `.env`.
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
    OTEL_EXPORTER_OTLP_HEADERS: ${OTEL_EXPORTER_OTLP_HEADERS:-}
    OTEL_SERVICE_NAME: ${OTEL_SERVICE_NAME:-}
    OTEL_RESOURCE_ATTRIBUTES: ${OTEL_RESOURCE_ATTRIBUTES:-}
    OTEL_TRACES_SAMPLER: ${OTEL_TRACES_SAMPLER:-}
    OTEL_TRACES_SAMPLER_ARG: ${OTEL_TRACES_SAMPLER_ARG:-}
    # It is in `.env` for Temporal alone.
    POSTGRES_PASSWORD: ""
  depends_on:
    mongodb: {condition: service_healthy}
    temporal-namespace: {condition: service_completed_successfully}

services:
  api:
    <<: *loopplan
    command: [loopplan, serve, --host, 0.0.0.0, --port, "8400"]
    ports: ["127.0.0.1:8400:8400"]
    stop_grace_period: 80s
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8400/readyz')"]

  worker:
    <<: *loopplan
    command: [loopplan, worker]
    # Each worker's metrics take one port of the range, so that `--scale` works.
    ports: ["127.0.0.1:9464-9479:9464"]
    stop_grace_period: 80s
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9464/metrics')"]

  mongodb:
    image: mongo:8.0.29-noble
    user: mongodb
    restart: unless-stopped
    networks: [records]
    environment:
      # The image sets this to 0, with which mongod refuses to start on Linux 6.19 and later.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: loopplan
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD:?put a random one in .env}
    # With passwords on, a replica set needs a key for its nodes to share. One node can have a new one at each start.
    entrypoint:
      - sh
      - -ec
      - |
        key=$$(mktemp)
        head -c 48 /dev/urandom | base64 > "$$key"
        exec docker-entrypoint.sh mongod --replSet loopplan --keyFile "$$key" --bind_ip 0.0.0.0 --port 27017 --quiet
    volumes: ["mongodb:/data/db"]
    stop_grace_period: 30s
    # The first check also makes the node a replica set.
    healthcheck:
      <<: *checked
      test:
        - CMD-SHELL
        - >-
          mongosh --quiet --host mongodb -u loopplan -p "$$MONGO_INITDB_ROOT_PASSWORD" --authenticationDatabase admin --eval '
          if (!db.hello().setName) rs.initiate({_id: "loopplan", members: [{_id: 0, host: "mongodb:27017"}]});
          quit(db.hello().isWritablePrimary ? 0 : 1)'

  postgresql:
    image: postgres:16.15
    restart: unless-stopped
    networks: [histories]
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a random one in .env}
    volumes: ["postgresql:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checked
      # Over TCP, because the server that first sets up the data folder answers on its socket too.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]

  # Runs before each start of Temporal, so a newer image finds its tables brought up to date.
  temporal-schema:
    image: temporalio/admin-tools:1.31.2
    networks: [histories]
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:?put a random one in .env}
    entrypoint:
      - sh
      - -ec
      - |
        bring_up() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgresql -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        bring_up temporal temporal
        bring_up temporal_visibility visibility
    depends_on:
      postgresql: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.2
    restart: unless-stopped
    networks: [default, histories]
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgresql
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD:?put a random one in .env}
      BIND_ON_IP: 0.0.0.0
      # One process has all of Temporal's roles, and the container has two addresses to choose from.
      TEMPORAL_BROADCAST_ADDRESS: 127.0.0.1
      # This cannot be changed once the database exists.
      NUM_HISTORY_SHARDS: "16"
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/loopplan.yaml
      LOG_LEVEL: warn
    configs: [{source: temporal, target: /etc/temporal/config/dynamicconfig/loopplan.yaml}]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      <<: *checked
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    image: temporalio/admin-tools:1.31.2
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    # Temporal opens its port before it can answer, and learns of a new namespace some seconds late.
    entrypoint:
      - sh
      - -c
      - |
        for attempt in $$(seq 60); do
          temporal workflow count --namespace default && exit
          temporal operator namespace create --namespace default --retention 168h
          sleep 2
        done
        exit 1
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    image: temporalio/ui:2.53.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
    depends_on:
      temporal: {condition: service_healthy}

configs:
  temporal:
    # At the default poll rates, tasks queue for tens of milliseconds and timers fire up to a second late.
    # With fairness on, one tenant's backlog does not stand in front of the others.
    content: |
      history.transferProcessorMaxPollRPS: [{value: 1000}]
      history.timerProcessorMaxPollRPS: [{value: 1000}]
      history.timerProcessorMaxTimeShift: [{value: 10ms}]
      matching.enableFairness: [{value: true}]

networks:
  records: {internal: true}
  histories: {internal: true}

volumes:
  mongodb:
  postgresql:
