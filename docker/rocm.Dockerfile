# rocmfix with ROCm's MIGraphX, for AMD GPUs. From the repository's root:
#   docker build -f docker/rocm.Dockerfile -t rocmfix:rocm --build-arg MIGRAPHX_REPOSITORY=URL .
# URL is the apt repository that "Install MIGraphX" in AMD's manual gives for the base image's Ubuntu.
# Choose the ROCm release that you deploy on with --build-arg BASE_IMAGE=... Up to 7.2 it needs no repository.
ARG BASE_IMAGE=rocm/dev-ubuntu-24.04:10.1.0-full
FROM ${BASE_IMAGE}

# Ubuntu drops a package's old versions from its mirrors, so a pinned one would stop building.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/rocmfix \
    && /opt/rocmfix/bin/pip install --no-cache-dir /tmp/source \
    && ln -s /opt/rocmfix/bin/rocmfix /usr/local/bin/rocmfix \
    && install -m 755 /tmp/source/docker/install-migraphx.sh /usr/local/bin/install-migraphx \
    && rm -rf /tmp/source

ARG MIGRAPHX_REPOSITORY
ARG MIGRAPHX_KEYRING=/etc/apt/keyrings/amdrocm.gpg
# Left out, it is the package and the version for the base image's ROCm.
ARG MIGRAPHX_PACKAGE
RUN PATH="/opt/rocmfix/bin:$PATH" install-migraphx \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /models
ENTRYPOINT ["rocmfix"]
CMD ["doctor"]
