# echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
# docker compose up --build --scale worker=2
# docker compose exec api cat admin.key

x-apportion: &apportion
  build: .
  init: true
  restart: unless-stopped
  environment:
    APPORTION_DATABASE_URL: postgresql://apportion:${POSTGRES_PASSWORD:?put one in .env}@postgres/apportion
    APPORTION_REDIS_URL: redis://redis
    # Cores for each worker. Left unset, every worker would take them all.
    OMP_NUM_THREADS: ${WORKER_THREADS:-2}
  volumes:
    - data:/data
    - models:/models
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  api:
    <<: *apportion
    command: api --host 0.0.0.0
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *apportion
    command: worker
    healthcheck:
      # A worker keeps this key alive while it runs and reaches Redis.
      test: ["CMD-SHELL", 'redis-cli -h redis --scan --pattern "rq:worker:$$(hostname)-*" | grep -q .']
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: apportion
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "apportion"]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing in Redis needs to last.
    command: ["redis-server", "--save", ""]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 5s

volumes:
  data:
  models:
  postgres:
