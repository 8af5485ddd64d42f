# Any image with Python 3.14 or later as `python3`, and its venv module, works as the base.
ARG BASE=docker.io/library/python:3.14.8-slim-trixie

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
# The kernels are compiled into the package, and into a cache directory that can gain other CPU types.
RUN python3 -m venv /opt/nextpage \
    && /opt/nextpage/bin/pip install --no-cache-dir --constraint constraints.txt '.[parquet,msk]' \
    && /opt/nextpage/bin/python -I -m nextpage.predict.warm_up \
    && NUMBA_CACHE_DIR=/var/cache/nextpage /opt/nextpage/bin/python -I -m nextpage.predict.warm_up \
    && /opt/nextpage/bin/pip uninstall --yes pip

FROM ${BASE}
COPY --from=build /opt/nextpage /opt/nextpage
COPY --from=build --chown=10001:10001 /var/cache/nextpage /var/cache/nextpage
VOLUME /var/cache/nextpage
# A container's loopback interface is unreachable from outside. So the operator port needs NEXTPAGE_TOKEN,
# or NEXTPAGE_ALLOW_UNAUTHENTICATED if it is published only to loopback.
ENV PATH=/opt/nextpage/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/nextpage \
    NEXTPAGE_HOST=0.0.0.0 \
    NEXTPAGE_PUBLIC_HOST=0.0.0.0
USER 10001:10001
EXPOSE 6066 6067
ENTRYPOINT ["nextpage"]
CMD ["worker"]
