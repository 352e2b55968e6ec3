ARG BERTH_IMAGE
FROM ${BERTH_IMAGE}
USER root
COPY dist /tmp/dist
# Berth's environment has no pip, so the Python that it was made from installs into it.
RUN pip="$(readlink -f /opt/berth/bin/python) -m pip --python /opt/berth/bin/python" \
 && $pip install --no-cache-dir --no-deps /tmp/dist/*.whl && $pip check && rm -r /tmp/dist
USER 65532:65532
