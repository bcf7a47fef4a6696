# Stepform's deployment, read by `cdk deploy` and `stepform serve`. It deploys
# as it stands. docs/deploying.md takes it from here to the first apply.
version: 1
name: stepform
runner: codebuild # or fargate, or one for each of deploy, preview and drift
max_jobs: 10

# Who approves. `iam` is what `aws sts get-caller-identity` prints for them.
# people:
#   - email: ana@example.com
#     github: ana
#     iam: ["arn:aws:sts::111111111111:assumed-role/Admin/ana"]
# admins:
#   - ana@example.com

# `stepform setup github` makes the App and its secret.
# repositories:
#   - {name: acme/platform, provider: github, app: "secretsmanager:stepform/github-app"}

# The first rule that matches a stack decides. A stack with no rule is blocked.
# rules:
#   - match: "**"
#     approval: {count: 1, allow_self: true} # allow_self is for a team of one

# Approval by email, through SES. Verify the address or its domain there.
# email:
#   from: stepform@example.com

# aws:
#   alarm_email: ops@example.com
#   # A plan role and an apply role in this account, for rules that name none.
#   create_roles:
#     apply_policies: [PowerUserAccess]
