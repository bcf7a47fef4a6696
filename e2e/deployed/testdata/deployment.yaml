# The test adds the name, the runner and the repository.
version: 1
people:
  - email: ana@example.com
    teams: [sre]
    iam: ["arn:aws:sts::123456789012:assumed-role/Operator/ana"]
admins: [ana@example.com]
x-password: &password
  password: {secret: "secretsmanager:team/db#password"}
rules:
  - match: bucket
    approval: {team: sre}
    variables: *password
    profiles:
      shared:
        plan_role: arn:aws:iam::123456789012:role/shared-read
        apply_role: arn:aws:iam::123456789012:role/shared-write
  - match: secret
    variables: *password
  - match: expired
    approval: {timeout: 3s}
  - match: failed
    env:
      API_KEY: {secret: "ssm:/team/api-key"}
  - match: "**"
aws:
  create_roles: {apply_policies: [PowerUserAccess]}
  lambda: {image: "123456789012.dkr.ecr.us-east-1.amazonaws.com/runner:1"}
