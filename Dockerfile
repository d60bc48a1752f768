FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package tapp-controller

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/tapp-controller /tapp-controller
USER 65532:65532
ENTRYPOINT ["/tapp-controller"]
