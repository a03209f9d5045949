# One generation of Hive behind the judge, or Kafka. The build context is what `assemble` made.
# The base image needs `java` on its PATH and the usual shell tools, which Hadoop calls.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY lib /opt/judge/lib
COPY classes /opt/judge/classes
COPY run /opt/judge/run
ENTRYPOINT ["/opt/judge/run"]
