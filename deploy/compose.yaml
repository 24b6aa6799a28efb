# All of Godel on one Linux host, with the worktree backend. The project's tests do not run this file.
#
#   docker compose -f deploy/compose.yaml up -d --wait
#   eval "$(docker compose -f deploy/compose.yaml exec godel godel env)"
name: godel

services:
  godel:
    build: {context: .., dockerfile: deploy/Dockerfile, target: godel}
    # Sandboxes need namespaces, overlays and cgroups of their own.
    privileged: true
    cgroup: host
    user: root
    # The listeners stay on the host's loopback, where they need no certificate.
    network_mode: host
    # The settings are those below, and none that an earlier run had.
    command: [--fresh]
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    environment:
      GODEL_LISTEN: 127.0.0.1:7070
      GODEL_PROBE_LISTEN: 127.0.0.1:7072
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7072/readyz"]
      interval: 5s
      retries: 12
    volumes:
      - state:/var/lib/godel

volumes:
  state:
