# PostgreSQL, a server and a worker. The first start makes random secrets.
#   docker compose up -d
#   docker compose exec server cat /secrets/admin/token
name: tunewright

x-server-image: &server-image
  build: { context: .., dockerfile: docker/Dockerfile, target: server }

services:
  secrets:
    <<: *server-image
    entrypoint: [python, /opt/tunewright/make_secrets.py, /secrets]
    network_mode: none
    volumes:
      - admin-secret:/secrets/admin
      - database-secret:/secrets/database
      - worker-secret:/secrets/worker

  database:
    image: postgres:17
    restart: unless-stopped
    depends_on:
      secrets: { condition: service_completed_successfully }
    environment:
      POSTGRES_USER: tunewright
      POSTGRES_PASSWORD_FILE: /secrets/database/password
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tunewright]
      interval: 5s
      retries: 24
    networks: [storage]
    volumes:
      - database:/var/lib/postgresql/data
      - database-secret:/secrets/database:ro

  server:
    <<: *server-image
    restart: unless-stopped
    init: true
    depends_on:
      database: { condition: service_healthy }
    environment:
      TUNEWRIGHT_DB: postgresql://tunewright@database/tunewright
      PGPASSFILE: /secrets/database/pgpass
      TUNEWRIGHT_ADMIN_TOKEN_FILE: /secrets/admin/token
      TUNEWRIGHT_WORKER_TOKEN_FILE: /secrets/worker/token
      # Uploads stay out of the /tmp that workers share.
      TMPDIR: /var/tmp
    networks: [default, storage]
    ports:
      # Tokens travel in the clear without TLS, so only this machine is let in.
      - 127.0.0.1:8000:8000
    volumes:
      - admin-secret:/secrets/admin:ro
      - database-secret:/secrets/database:ro
      - worker-secret:/secrets/worker:ro
      - core-lock:/tmp

  worker:
    build: { context: .., dockerfile: docker/Dockerfile, target: worker }
    restart: unless-stopped
    init: true
    depends_on: [server]
    environment:
      TUNEWRIGHT_TOKEN_FILE: /secrets/worker/token
    volumes:
      - worker-secret:/secrets/worker:ro
      # The lock file there keeps workers and the search off each other's timings.
      - core-lock:/tmp

networks:
  storage: { internal: true }

volumes:
  admin-secret:
  core-lock:
  database:
  database-secret:
  worker-secret:
