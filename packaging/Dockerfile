# UNTESTED: this file has never been built.
#   docker build -f packaging/Dockerfile -t weir .
#   docker run -v ./central.toml:/etc/weir/central.toml -v weir:/var/lib/weir -p 8080:8080 -p 8883:8883 -p 8883:8883/udp weir
# For a gateway, give the command: weir-gateway --config /etc/weir/gateway.toml
FROM node:22-bookworm-slim AS node

FROM rust:1.95-bookworm AS build
COPY --from=node /usr/local /usr/local
WORKDIR /weir
COPY . .
RUN rustup target add wasm32-unknown-unknown && cargo build --locked --release --workspace

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/weir weir
COPY --from=build /weir/target/release/weir /weir/target/release/weir-gateway /usr/bin/
USER weir
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
CMD ["weir", "central", "--config", "/etc/weir/central.toml"]
