# Every CodeBuild job: fetch the runner that was deployed, check it, run it.
# The image needs sh, git, the AWS CLI and sha256sum.
version: "0.2"
phases:
  build:
    commands:
      - >-
        runner="$(mktemp -d)/runner" &&
        aws s3 cp --only-show-errors "$STEPFORM_RUNNER_URL" "$runner" &&
        echo "$STEPFORM_RUNNER_SHA256  $runner" | sha256sum -c - &&
        chmod 755 "$runner" &&
        "$runner"
