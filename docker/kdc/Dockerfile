# A MIT Kerberos KDC for one test run. The base image is Debian, and may have the packages already.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN command -v krb5kdc || (apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y krb5-kdc krb5-admin-server)
COPY run /opt/kdc/run
ENTRYPOINT ["/opt/kdc/run"]
