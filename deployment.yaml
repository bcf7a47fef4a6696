# Stepform's deployment, read by `cdk deploy` and `stepform serve`. It deploys
# as it stands. docs/deploying.md takes it from here to the first apply.
version: 1
name: stepform
runner: codebuild # or fargate, or one for each of deploy, preview and drift
max_jobs: 10

# Who may start, approve and cancel runs: IAM identities, as
# `aws sts get-caller-identity` prints them.
# admins:
#   - arn:aws:sts::111111111111:assumed-role/Admin/*

# repositories:
#   - name: infra
#     provider: git
#     url: https://github.com/example/infra.git
#     token: secretsmanager:stepform/git-token

# The first rule that matches a stack decides. A stack with no rule is blocked.
# rules:
#   - match: "**"
#     approval: {count: 1, timeout: 24h}

# aws:
#   alarm_email: ops@example.com
#   # A plan role and an apply role in this account, for rules that name none.
#   create_roles:
#     apply_policies: [PowerUserAccess]
