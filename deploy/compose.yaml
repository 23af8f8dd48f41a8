# The console on one host, with PostgreSQL and Redis. Its settings come from deploy/.env:
# see docs/deployment.md.
name: trainvitals

x-console: &console
  image: trainvitals:2.0.0
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  env_file: .env
  environment:
    TRAINVITALS_DATABASE_URL: postgresql://trainvitals:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/trainvitals
    TRAINVITALS_REDIS_URL: redis://redis/0
  volumes:
    - storage:/var/lib/trainvitals/storage
  depends_on:
    migrate: {condition: service_completed_successfully}

services:
  migrate:
    <<: *console
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  web:
    <<: *console
    command: [web, --host, 0.0.0.0]
    # Loopback only: a proxy on this host ends TLS.
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s

  worker:
    <<: *console
    command: [worker]

  beat:
    <<: *console
    command: [beat]

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: trainvitals
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trainvitals]
      interval: 3s
      retries: 20

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --maxmemory, 768mb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

volumes:
  database:
  storage:
