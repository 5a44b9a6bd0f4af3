# Patchlens on Redis and PostgreSQL. Settings go in a .env file beside this one: docs/deploy.md.
name: patchlens

x-build: &build
  context: .
  args:
    # The postgres extra is always needed. pip accepts an extra that is named twice.
    EXTRAS: postgres,${PATCHLENS_EXTRAS:-postgres}

x-patchlens: &patchlens
  build: *build
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - data:/data
    - secrets:/secrets:ro
  environment:
    DATABASE_URL: postgres://patchlens@postgres:5432/patchlens
    DATABASE_PASSWORD_FILE: /secrets/database-password
    REDIS_URL: redis://redis:6379/0
    PATCHLENS_DATA_DIR: /data
    PATCHLENS_URL: ${PATCHLENS_URL:-http://localhost:8000}
    # The proxy reaches the container through Docker's gateway, whose address varies.
    PATCHLENS_TRUSTED_PROXY: ${PATCHLENS_TRUSTED_PROXY:-*}
    PATCHLENS_ALLOW_HTTP: ${PATCHLENS_ALLOW_HTTP:-}
    PATCHLENS_BACKBONE: ${PATCHLENS_BACKBONE:-}
    PATCHLENS_BACKUP_DIR: ${PATCHLENS_BACKUP_DIR:-}
    PATCHLENS_BACKUP_HOURS: ${PATCHLENS_BACKUP_HOURS:-}
    PATCHLENS_BACKUP_KEEP: ${PATCHLENS_BACKUP_KEEP:-}
    PATCHLENS_BACKUP_PUBLIC_KEYS: ${PATCHLENS_BACKUP_PUBLIC_KEYS:-}
    PATCHLENS_CACHE_GB: ${PATCHLENS_CACHE_GB:-}
    PATCHLENS_EMAIL_FROM: ${PATCHLENS_EMAIL_FROM:-}
    PATCHLENS_IDLE_MINUTES: ${PATCHLENS_IDLE_MINUTES:-}
    PATCHLENS_LOG_JOBS: ${PATCHLENS_LOG_JOBS:-1}
    PATCHLENS_MAX_UPLOAD_GB: ${PATCHLENS_MAX_UPLOAD_GB:-}
    PATCHLENS_METRICS_TOKEN: ${PATCHLENS_METRICS_TOKEN:-}
    PATCHLENS_OIDC_ADMIN_GROUPS: ${PATCHLENS_OIDC_ADMIN_GROUPS:-}
    PATCHLENS_OIDC_CLIENT_ID: ${PATCHLENS_OIDC_CLIENT_ID:-}
    PATCHLENS_OIDC_CLIENT_SECRET: ${PATCHLENS_OIDC_CLIENT_SECRET:-}
    PATCHLENS_OIDC_CLINICIAN_GROUPS: ${PATCHLENS_OIDC_CLINICIAN_GROUPS:-}
    PATCHLENS_OIDC_GROUPS_CLAIM: ${PATCHLENS_OIDC_GROUPS_CLAIM:-}
    PATCHLENS_OIDC_ISSUER: ${PATCHLENS_OIDC_ISSUER:-}
    PATCHLENS_OIDC_RESEARCHER_GROUPS: ${PATCHLENS_OIDC_RESEARCHER_GROUPS:-}
    PATCHLENS_OIDC_SCOPES: ${PATCHLENS_OIDC_SCOPES:-}
    PATCHLENS_SMTP_PASSWORD: ${PATCHLENS_SMTP_PASSWORD:-}
    PATCHLENS_SMTP_URL: ${PATCHLENS_SMTP_URL:-}
    PATCHLENS_THREADS: ${PATCHLENS_THREADS:-}
    PATCHLENS_TIME_ZONE: ${PATCHLENS_TIME_ZONE:-}
    PATCHLENS_WORKER_TIMEOUT_SECONDS: ${PATCHLENS_WORKER_TIMEOUT_SECONDS:-}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-worker-health: &worker-health
  test: [CMD, patchlens, health, --worker]
  interval: 60s
  timeout: 30s
  start_period: 120s

services:
  web:
    <<: *patchlens
    command: [patchlens, web, --host, 0.0.0.0, --port, "8000"]
    ports: ["${PATCHLENS_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/healthz")
      interval: 30s
      timeout: 15s
      start_period: 120s

  # docker compose up --scale train=4
  train:
    <<: *patchlens
    command: [patchlens, worker, train]
    # A nice value has no effect between containers.
    cpu_shares: 128
    healthcheck: *worker-health

  predict:
    <<: *patchlens
    command: [patchlens, worker, predict]
    healthcheck: *worker-health

  # It also runs the periodic tasks, and starts an import worker when there is an import.
  supervisor:
    <<: *patchlens
    command: [patchlens, supervisor]
    healthcheck:
      <<: *worker-health
      test: [CMD, patchlens, health]

  # The supervisor resends lost messages, so Redis keeps nothing on disk.
  redis:
    image: redis:7.2-alpine
    command: [redis-server, --save, "", --appendonly, "no"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    # By default it logs a failed statement with its values, which can name a patient.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic]
    restart: unless-stopped
    environment:
      POSTGRES_USER: patchlens
      POSTGRES_PASSWORD_FILE: /secrets/database-password
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, patchlens]
      interval: 5s
      start_period: 60s

  # Generates the database's password on the first start, and exits.
  secrets:
    build: *build
    network_mode: none
    command:
      - sh
      - -c
      - >-
        test -s /secrets/database-password ||
        python -c 'import secrets; print(secrets.token_hex(24))' > /secrets/database-password
    volumes:
      - secrets:/secrets

volumes:
  data:
  database:
  secrets:
