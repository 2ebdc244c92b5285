# The mask service, without torch. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag maskwire:0.1.0 .
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY pyproject.toml CMakeLists.txt README.md LICENSE ./
COPY proto proto
COPY native native
COPY gen_client gen_client
COPY mask_service mask_service
RUN python -m venv /opt/maskwire
RUN /opt/maskwire/bin/pip install --no-cache-dir --quiet ".[service]"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/maskwire /opt/maskwire
USER 10001:10001
# The service refuses this address until it is given TLS or --allow-insecure.
ENV MASK_SERVICE_LISTEN=0.0.0.0:50051
EXPOSE 50051
ENTRYPOINT ["/opt/maskwire/bin/mask-service"]
