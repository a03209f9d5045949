# Graphite's receiver for one test run. The base image is Debian, and may have the package already.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN command -v carbon-cache || (apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y graphite-carbon)
COPY run /opt/graphite/run
ENTRYPOINT ["/opt/graphite/run"]
