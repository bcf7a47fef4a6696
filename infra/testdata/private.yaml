# All three runners in the operator's VPC, with the operator's images, in a pinned account.
version: 1
name: the-longest-name-allowed
runner: {deploy: codebuild, preview: fargate, drift: lambda}
aws:
  account: "111111111111"
  region: eu-west-1
  architecture: arm64
  codebuild: {size: large, timeout: 8h, image: "111111111111.dkr.ecr.eu-west-1.amazonaws.com/tools:1"}
  fargate: {image: "111111111111.dkr.ecr.eu-west-1.amazonaws.com/tools@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
  lambda: {size: large, image: "111111111111.dkr.ecr.eu-west-1.amazonaws.com/team/runner:2"}
  vpc:
    id: vpc-0a1b2c3d
    subnets: [subnet-0a1b2c3d, subnet-1a1b2c3d, subnet-2a1b2c3d]
    security_groups: [sg-0a1b2c3d]
