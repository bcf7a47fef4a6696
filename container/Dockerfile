# The runner's image for Lambda. cdk deploy builds it. To build it yourself:
#
#   CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -tags lambda.norpc -o bin/image/runner ./container
#   docker build --platform linux/amd64 --provenance=false -f container/Dockerfile bin/image
#
# The base has git and CA certificates. With no RUN step, any machine can build
# for either architecture.
ARG BASE=public.ecr.aws/docker/library/buildpack-deps:trixie-scm
FROM ${BASE}

COPY runner /usr/local/bin/stepform-runner

# Lambda allows writes under /tmp only.
ENV HOME=/tmp
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/usr/local/bin/stepform-runner"]
CMD []
