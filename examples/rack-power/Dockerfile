ARG BERTH_IMAGE
FROM ${BERTH_IMAGE}
USER root
COPY dist /tmp/dist
# Berth's environment has no pip, so the base image's installs into it.
RUN /usr/local/bin/python -m pip --python /opt/berth/bin/python install --no-cache-dir /tmp/dist/*.whl \
 && rm -r /tmp/dist
USER 65532:65532
