# A hub and a leaf, paired at their first start:
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml exec laptop natsbus link status
# No port is published. Only the link, with mutual TLS, runs between the two.
name: natsbus

x-host: &host
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped

services:
  laptop:
    <<: *host
    environment: { AB_HOST: laptop }
    volumes: ["laptop:/data", "invites:/invites"]
    command:
      - sh
      - -ec
      - |
        [ -e /data/links.json ] || natsbus link add mini --dial mini:7422 --out /invites/mini.invite
        natsbus down
        exec natsbus up --foreground

  mini:
    <<: *host
    environment: { AB_HOST: mini }
    volumes: ["mini:/data", "invites:/invites"]
    command:
      - sh
      - -ec
      - |
        until [ -e /invites/mini.invite ]; do sleep 1; done
        [ -e /data/links.json ] || natsbus link join /invites/mini.invite
        natsbus down
        exec natsbus up --foreground

volumes:
  laptop:
  mini:
  invites:
