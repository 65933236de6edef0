# Redis, workers and the monitor. docs/compose.md says how to set the passwords and submit a sweep.
name: sweepery

x-sweepery: &sweepery
  build:
    context: .
    args:
      PYTHON_VERSION: ${SWEEPERY_PYTHON:-3.13}
      PACKAGES: ${SWEEPERY_PACKAGES:-}
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

x-url: &url redis://:${SWEEPERY_REDIS_PASSWORD:?set it in .env, as docs/compose.md shows}@redis:${SWEEPERY_REDIS_PORT:-6379}/0

services:
  redis:
    image: redis:7.4-alpine
    user: redis
    working_dir: /data
    restart: unless-stopped
    # The settings go in on standard input, because the host's `ps` shows a container's arguments to every user.
    command:
      - sh
      - -c
      - |
        case "$$REDISCLI_AUTH" in
          *[!A-Za-z0-9_-]*) echo "SWEEPERY_REDIS_PASSWORD is part of a URL, so use only letters, digits, - and _." >&2; exit 2
        esac
        exec redis-server - <<END
        bind 0.0.0.0
        port $$REDIS_PORT
        requirepass $$REDISCLI_AUTH
        appendonly yes
        appendfsync everysec
        maxmemory-policy noeviction
        save ""
        END
    environment:
      REDISCLI_AUTH: ${SWEEPERY_REDIS_PASSWORD:?set it in .env, as docs/compose.md shows}
      REDIS_PORT: ${SWEEPERY_REDIS_PORT:-6379}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli -p $$REDIS_PORT ping | grep -qx PONG"]
      interval: 5s
      timeout: 5s
      start_period: 5m  # a large ledger takes a while to load
    ports:
      - 127.0.0.1:${SWEEPERY_REDIS_PORT:-6379}:${SWEEPERY_REDIS_PORT:-6379}
    volumes:
      - ledger:/data

  worker:
    <<: *sweepery
    command: ["sweepery", "worker", "--slots", "${SWEEPERY_SLOTS:-1}", "--grace", "20s"]
    environment:
      SWEEPERY_URL: *url
    stop_grace_period: 30s
    shm_size: 1gb

  monitor:
    <<: *sweepery
    # Plain HTTP, since the port is published on loopback only.
    command: ["sweepery", "monitor", "--address", "0.0.0.0", "--plain-http", "--port", "${SWEEPERY_MONITOR_PORT:-5555}"]
    environment:
      SWEEPERY_URL: *url
      FLOWER_BASIC_AUTH: sweepery:${SWEEPERY_MONITOR_PASSWORD:?set it in .env, as docs/compose.md shows}
    ports:
      - 127.0.0.1:${SWEEPERY_MONITOR_PORT:-5555}:${SWEEPERY_MONITOR_PORT:-5555}

volumes:
  ledger:
