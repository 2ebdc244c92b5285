# The mask service, without torch. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag maskwire:0.2.0 .
# With `--target worker` it is `maskwire serve` instead, with torch.
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY pyproject.toml CMakeLists.txt README.md LICENSE ./
COPY proto proto
COPY native native
COPY gen_client gen_client
COPY mask_service mask_service
RUN python -m venv /opt/maskwire
RUN /opt/maskwire/bin/pip install --no-cache-dir --quiet ".[service]"

FROM build AS build-worker
RUN /opt/maskwire/bin/pip install --no-cache-dir --quiet ".[serve]"

FROM python:3.11-slim-bookworm AS worker
COPY --from=build-worker /opt/maskwire /opt/maskwire
RUN install --directory --owner=10001 --group=10001 /models
USER 10001:10001
# torch asks for the user's name, which the image's own files do not give.
ENV HF_HOME=/models HOME=/tmp USER=worker
EXPOSE 8000
ENTRYPOINT ["/opt/maskwire/bin/maskwire", "serve"]

FROM python:3.11-slim-bookworm
COPY --from=build /opt/maskwire /opt/maskwire
USER 10001:10001
# The service refuses this address until it is given TLS or --allow-insecure.
ENV MASK_SERVICE_LISTEN=0.0.0.0:50051
EXPOSE 50051
ENTRYPOINT ["/opt/maskwire/bin/mask-service"]
