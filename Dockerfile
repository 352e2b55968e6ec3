# Any image with glibc, libstdc++, a shell, and Python 3.11 or newer as `python` will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# pip reads these from its environment. To build with no network, run `make wheels` and pass
# PIP_NO_INDEX=1 and PIP_FIND_LINKS=requirements/wheels, as `make image OFFLINE=1` does.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
ENV PIP_ONLY_BINARY=:all: PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# The tools have an environment of their own, which stays behind in this stage.
COPY requirements requirements
RUN python -m venv /opt/tools \
 && /opt/tools/bin/pip install --quiet --constraint requirements/dev.txt hatchling \
 && python -m venv --without-pip /opt/berth \
 && /opt/tools/bin/pip --python /opt/berth/bin/python install --quiet \
      --no-deps --requirement requirements/runtime.txt

COPY pyproject.toml README.md ./
COPY examples examples
COPY berth_scheduler berth_scheduler
COPY scheduler scheduler
RUN /opt/tools/bin/hatchling build --target wheel \
 && /opt/tools/bin/pip --python /opt/berth/bin/python install --quiet --no-deps dist/*.whl \
 && /opt/tools/bin/pip --python /opt/berth/bin/python check
# A base image that lacks a shared library fails here, not in the cluster.
RUN /opt/berth/bin/python -I -c 'import scheduler.service.process'

FROM ${BASE_IMAGE}
# The official images come without the standard library's bytecode, and on a read-only root every
# start would compile it again. pip has compiled the rest.
RUN python -m compileall -q -x '/(site-packages|tests?|idlelib|lib2to3)/' \
      "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/berth /opt/berth

ARG VERSION
LABEL org.opencontainers.image.title="Berth" \
      org.opencontainers.image.description="A Kubernetes scheduler" \
      org.opencontainers.image.version="${VERSION}"
ENV PATH=/opt/berth/bin:${PATH}
# Numeric, so that a kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10260
ENTRYPOINT ["berth"]
