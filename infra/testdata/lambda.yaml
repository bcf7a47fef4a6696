# Deploys and drift checks on Lambda, which leaves previews on CodeBuild.
version: 1
runner: {deploy: lambda, drift: lambda}
url: https://stepform.example.com
repositories:
  - {name: infra, url: "git@git.example.com:infra.git"}
rules:
  - match: "**"
    env:
      API_TOKEN: {secret: "env:API_TOKEN"}
aws:
  dashboard: false
  lambda: {timeout: 10m}
