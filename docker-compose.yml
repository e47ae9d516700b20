# Redis, an S3 server, workers and the console. docs/how-to/use-docker-compose.md says how to make the .env file.
name: hibernate

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?put it in .env, see docs/how-to/use-docker-compose.md}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?put it in .env, see docs/how-to/use-docker-compose.md}

x-settings: &settings
  <<: *s3-credentials
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  HIBERNATE_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
  HIBERNATE_STORE_URL: s3://hibernate/main
  HIBERNATE_STORE_KEY: ${HIBERNATE_STORE_KEY:?run hibernate keygen >> .env}
  HIBERNATE_VAULT_KEY: ${HIBERNATE_VAULT_KEY:?run hibernate keygen >> .env}

services:
  redis:
    image: redis:8
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?put it in .env, see docs/how-to/use-docker-compose.md}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  s3:
    # MinIO publishes no images any more. This is the build that the tests run on.
    build:
      dockerfile_inline: |
        FROM condaforge/miniforge3
        RUN conda install --yes minio-server=2025.01.20.14.49.07 curl && conda clean --yes --all
    working_dir: /minio
    # MinIO only moves what is deleted or replaced to a trash folder, and does not sync that move.
    command:
      - sh
      - -c
      - |
        mkdir -p data/hibernate
        while sleep 1; do
          test -z "$$(find data/.minio.sys/tmp/.trash -mindepth 1 -delete -print 2>/dev/null)" || sync
        done &
        exec minio server --quiet data
    environment:
      MINIO_ADDRESS: :8333
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY}
      # Without this, it syncs an object's bytes before it answers, but not the rename that puts them in place.
      MINIO_FS_OSYNC: "on"
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["minio:/minio"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD", "curl", "--fail", "--silent", "http://127.0.0.1:8333/minio/health/cluster"]
      interval: 2s
      retries: 30

  # docker compose up --scale worker=4
  worker:
    build: .
    command: ["worker", "${AGENT_MODULE:-refunds}", "--health-port", "8322", "--health-host", "0.0.0.0"]
    environment: *settings
    depends_on: &servers
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8322/readyz')"]
      interval: 5s
      retries: 12
    stop_grace_period: 60s
    restart: unless-stopped

  # docker compose exec console hibernate token create NAME --role admin
  console:
    build: .
    command: ["console", "--host", "0.0.0.0", "--public-url", "${CONSOLE_URL:-http://localhost:8321}"]
    environment: *settings
    ports: ["127.0.0.1:8321:8321"]
    depends_on: *servers
    restart: unless-stopped

volumes:
  redis:
  minio:
