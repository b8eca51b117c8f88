# From the repository's root: docker build -f deploy/Dockerfile -t rmo-dask:0.1.0 .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=s3,web
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --quiet --no-cache-dir uv \
    && python3 -m venv --without-pip /opt/rmo/venv
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY rmo_dask rmo_dask
# As constraints, the lock file fixes every version without bringing in the development tools.
# Python and numba compare a source's time with its cache's, and a layer keeps only whole seconds.
RUN /opt/uv/bin/uv pip install --quiet --no-cache --python /opt/rmo/venv/bin/python \
        --constraints requirements.lock ".[${EXTRAS}]" \
    && find /opt/rmo/venv -name '*.py' -exec touch -d @1700000000 {} + \
    && /opt/rmo/venv/bin/python -m compileall -q -j 0 -x '/tests/' /opt/rmo/venv/lib
# The demo compiles the kernels of reading, training and reporting.
RUN NUMBA_CACHE_DIR=/opt/rmo/kernels /opt/rmo/venv/bin/rmo demo /tmp/demo \
    && chmod -R a+rX /opt/rmo/kernels

FROM ${BASE}
COPY --from=build /opt/rmo /opt/rmo
COPY jobs /opt/rmo/jobs
COPY --chmod=755 deploy/entrypoint /opt/rmo/entrypoint
# Nothing is written outside /tmp and the data, so the root can be read-only.
ENV PATH=/opt/rmo/venv/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/kernels \
    PYTHONUNBUFFERED=1
WORKDIR /opt/rmo
USER 10001:10001
ENTRYPOINT ["/opt/rmo/entrypoint"]
CMD ["rmo", "--help"]
