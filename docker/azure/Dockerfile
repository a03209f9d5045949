# Azurite, Microsoft's emulator of Blob Storage, for one test run. The base image has Node.js.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY node_modules /opt/azure/node_modules
COPY run /opt/azure/run
ENTRYPOINT ["/opt/azure/run"]
