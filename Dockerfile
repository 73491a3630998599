FROM python:3.11-slim

# For a GPU: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

# Redis is for `apportion serve`, which runs everything in one container.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home apportion \
    && install --directory --owner apportion --mode 700 /data /models

WORKDIR /src
COPY constraints.txt .
RUN pip install --no-cache-dir --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[model,media,postgres]"

USER 1000
WORKDIR /data
ENV APPORTION_DATA_DIR=/data HF_HOME=/models
VOLUME ["/data", "/models"]
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["apportion"]
CMD ["serve", "--host", "0.0.0.0"]
