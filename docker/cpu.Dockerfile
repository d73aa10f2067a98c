# rocmfix with its CPU-only MIGraphX and the simulated GPU, for CI and for machines with no GPU. From the repository's root:
#   docker build -f docker/cpu.Dockerfile -t rocmfix:cpu .
#   docker run --rm rocmfix:cpu check /opt/detector.onnxtxt --arch MI210
FROM debian:trixie-slim

# Debian drops a package's old versions from its mirrors, so a pinned one would stop building.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir /tmp/source \
    && rm -rf /tmp/source
ENV PATH=/opt/venv/bin:$PATH

# The runtime goes outside any home folder, so that it serves whichever --user the container runs as.
RUN XDG_CACHE_HOME=/opt rocmfix runtime install --simulator
ENV ROCMFIX_MIGRAPHX=/opt/rocmfix/runtime

# An example that is right on ref and wrong in the GPU pipeline. The build stops unless rocmfix sees both.
COPY fixtures/cases/topk_labels_int64.onnxtxt /opt/detector.onnxtxt
RUN rocmfix check /opt/detector.onnxtxt --target ref \
    && { rocmfix check /opt/detector.onnxtxt --arch MI210; test $? = 1; }

WORKDIR /models
ENTRYPOINT ["rocmfix"]
CMD ["--help"]
