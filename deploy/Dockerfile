# The project's tests do not build this file, since they have no container engine.
#
#   docker build -f deploy/Dockerfile --target godel   -t REGISTRY/godel:TAG .
#   docker build -f deploy/Dockerfile --target sandbox -t REGISTRY/godel-sandbox:TAG .

FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
ENV CGO_ENABLED=0 GOWORK=off
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -X godel.dev/godel/internal/base/version.stamp=$VERSION" -o /out/ ./cmd/...

FROM debian:bookworm-slim AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git git-lfs openssh-client perl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home agent

# For --kata-guest-image, and by default the image of sandboxes that name no template.
FROM base AS sandbox
COPY --from=build /out/godel-guest /usr/local/bin/
USER 1000:1000

# Every service, and the CLI.
FROM base AS godel
COPY --from=build /out/ /usr/local/bin/
RUN install -d -o 1000 -g 1000 -m 700 /var/lib/godel
ENV GODEL_HOME=/var/lib/godel
USER 1000:1000
ENTRYPOINT ["godeld"]
