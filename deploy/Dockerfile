FROM python:3.13-slim
COPY --from=nats:2.15 /nats-server /usr/local/bin/nats-server
COPY pyproject.toml README.md /src/
COPY natsbus /src/natsbus
RUN pip install --no-cache-dir /src
ENV NATSBUS_HOME=/data
