FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip target/release/weir

FROM debian:bookworm-slim
# A new named volume takes its owner from the directory that it is mounted on.
RUN useradd --system --uid 10001 weir \
    && install -d -o weir /var/lib/weir /secrets/weir /secrets/prometheus /secrets/grafana
COPY --from=build /src/target/release/weir /usr/local/bin/weir
USER 10001
# weir refuses these addresses until it has a secret: see docs/docker.md.
ENV WEIR_DATA_DIR=/var/lib/weir WEIR_HTTP=0.0.0.0:8086 WEIR_UDP=0.0.0.0:8089
VOLUME /var/lib/weir
EXPOSE 8086 8089/udp
ENTRYPOINT ["weir"]
CMD ["serve"]
