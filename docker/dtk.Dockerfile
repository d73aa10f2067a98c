# rocmfix on a DTK image of Hygon's that holds MIGraphX, for DCUs. From the repository's root:
#   docker build -f docker/dtk.Dockerfile --build-arg BASE_IMAGE=IMAGE -t rocmfix:dtk .
ARG BASE_IMAGE
# The tag comes with the argument.
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

# Python 3.10 or later, with its venv module. It need not be the one that has the migraphx module.
ARG PYTHON=python3

COPY . /tmp/source
# An environment of its own leaves the vendor's builds of numpy and onnxruntime alone.
RUN "${PYTHON}" -m venv /opt/rocmfix \
    && env -u PYTHONPATH /opt/rocmfix/bin/pip install --no-cache-dir /tmp/source \
    && ln -s /opt/rocmfix/bin/rocmfix /usr/local/bin/rocmfix \
    && install -m 755 /tmp/source/docker/dtk-entrypoint.sh /usr/local/bin/dtk-entrypoint \
    && rm -rf /tmp/source

WORKDIR /models
ENTRYPOINT ["dtk-entrypoint"]
CMD ["doctor"]
