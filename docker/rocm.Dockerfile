# rocmfix with ROCm's MIGraphX, for AMD GPUs. From the repository's root:
#   docker build -f docker/rocm.Dockerfile -t rocmfix:rocm .
# Choose the ROCm release that you deploy on with --build-arg BASE_IMAGE=...
ARG BASE_IMAGE=rocm/dev-ubuntu-24.04:7.1.1
FROM ${BASE_IMAGE}

# AMD renamed the package after ROCm 7.2.
ARG MIGRAPHX_PACKAGE=migraphx
# The base image's apt sources already fix the ROCm release.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${MIGRAPHX_PACKAGE}" python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/rocmfix \
    && /opt/rocmfix/bin/pip install --no-cache-dir /tmp/source \
    && ln -s /opt/rocmfix/bin/rocmfix /usr/local/bin/rocmfix \
    && rm -rf /tmp/source

WORKDIR /models
ENTRYPOINT ["rocmfix"]
CMD ["doctor"]
