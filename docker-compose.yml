# Redis, an S3 server and workers. docs/how-to/use-docker-compose.md says how to make the .env file.
name: hibernate

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?put it in .env, see docs/how-to/use-docker-compose.md}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?put it in .env, see docs/how-to/use-docker-compose.md}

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
    # Before 4.18, two racing conditional writes could both win.
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port, which checks credentials, listens beyond this container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped
    healthcheck:
      # Makes the bucket too, so that workers start only once it exists.
      test:
        - CMD-SHELL
        - printf 's3.bucket.create -name hibernate\ns3.bucket.list\n' | weed shell -master=127.0.0.1:9333 2>/dev/null | grep -q 'hibernate.*size'
      interval: 10s
      timeout: 8s
      retries: 12

  # docker compose up --scale worker=4
  worker:
    build: .
    command: ["worker", "${AGENT_MODULE:-refunds}"]
    environment:
      <<: *s3-credentials
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
      HIBERNATE_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
      HIBERNATE_STORE_URL: s3://hibernate/main
      HIBERNATE_STORE_KEY: ${HIBERNATE_STORE_KEY:?run hibernate keygen >> .env}
      HIBERNATE_VAULT_KEY: ${HIBERNATE_VAULT_KEY:?run hibernate keygen >> .env}
    depends_on:
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  redis:
  s3:
