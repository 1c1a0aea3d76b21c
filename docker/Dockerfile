# From the repository's root:
#   docker build -f docker/Dockerfile --target server -t tunewright-server .
#   docker build -f docker/Dockerfile --target worker -t tunewright-worker .

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/tunewright/bin:$PATH
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home tunewright \
    && install -d -o tunewright -g tunewright /data /secrets/admin /secrets/database /secrets/worker

FROM base AS source
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY tunewright tunewright

FROM source AS worker-install
RUN python -m venv /opt/tunewright && /opt/tunewright/bin/pip install .

FROM source AS server-install
RUN python -m venv /opt/tunewright && /opt/tunewright/bin/pip install ".[server,postgres]"

FROM base AS worker
COPY --from=worker-install /opt/tunewright /opt/tunewright
USER 10001
ENTRYPOINT ["tunewright"]
CMD ["worker", "--server", "http://server:8000"]

FROM base AS server
COPY --from=server-install /opt/tunewright /opt/tunewright
COPY docker/make_secrets.py /opt/tunewright/make_secrets.py
ENV TUNEWRIGHT_DB=/data/tuning.db
USER 10001
EXPOSE 8000
ENTRYPOINT ["tunewright"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000", "--workers", "0"]
