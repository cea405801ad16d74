# From the repository's root: docker build -f deploy/Dockerfile -t a2a-mesh .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked -p a2a-mesh && cp target/dist/a2a-mesh /a2a-mesh

# Not distroless: command agents need a shell, and a base to install their programs on.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/a2a-mesh a2a-mesh \
    && install -d -o a2a-mesh -g a2a-mesh -m 700 /var/lib/a2a-mesh
COPY --from=build /a2a-mesh /usr/local/bin/a2a-mesh
COPY deploy/config/alone.toml /etc/a2a-mesh/a2a-mesh.toml

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV A2A_MESH_CONFIG=/etc/a2a-mesh/a2a-mesh.toml
WORKDIR /var/lib/a2a-mesh
VOLUME /var/lib/a2a-mesh
EXPOSE 18800 18802 18803/tcp 18803/udp
HEALTHCHECK --interval=10s --timeout=3s --start-period=1m \
    CMD ["curl", "-fsS", "http://127.0.0.1:18802/readyz"]
# tini reaps the processes that command agents leave behind.
ENTRYPOINT ["tini", "--", "a2a-mesh"]
CMD ["run"]
