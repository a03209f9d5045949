# PostgreSQL for the Metastore of one test run. The base image has its programs on its PATH.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY run /opt/postgres/run
ENTRYPOINT ["/opt/postgres/run"]
