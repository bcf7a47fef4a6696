# Fargate in the VPC that Stepform makes, with the account's own roles.
version: 1
runner: fargate
admins: ["arn:aws:sts::111111111111:assumed-role/Admin/*"]
repositories:
  - {name: infra, provider: git, url: "https://git.example.com/infra.git", token: "secretsmanager:stepform/git#token"}
  - {name: acme/platform, provider: github, token: "ssm:/github/token", webhook_secret: "ssm:/github/hook"}
  - {name: network, provider: codecommit, region: eu-west-1, account: "222222222222", role: "arn:aws:iam::222222222222:role/source"}
  - {name: dns, provider: codecommit, modules: [modules]}
  - {name: acme/apps, provider: github, app: "ssm:/github/app", modules: [acme/modules], modules_token: "ssm:/github/modules"}
email: {from: "Stepform <stepform@example.com>", region: eu-west-3}
slack: {token: "ssm:/slack/token", signing_secret: "ssm:/slack/signing", channel: deploys}
sign_in: {issuer: "https://id.example.com", client_id: stepform, client_secret: "ssm:/oidc/secret"}
rules:
  - repository: infra
    match: "production/**"
    plan_role: arn:aws:iam::222222222222:role/stepform-plan
    apply_role: arn:aws:iam::222222222222:role/stepform-apply
    variables:
      password: {secret: "ssm:/production/password"}
  - {repository: network, match: "**"}
aws:
  alarm_email: ops@example.com
  recovery: [arn:aws:iam::111111111111:role/BreakGlass]
  log_days: 30
  run_days: 120
  fargate: {size: medium, timeout: 2h}
  create_roles:
    apply_policies: [PowerUserAccess, "arn:aws:iam::111111111111:policy/terraform-iam"]
    buckets: [team-state]
    keys: ["arn:aws:kms:eu-west-1:111111111111:key/team-state"]
    secrets: ["arn:aws:secretsmanager:eu-west-1:111111111111:secret:shared/*"]
