version: 1
name: platform
url: https://stepform.example.com/
max_jobs: 4
repositories:
  - name: infra
    url: ./git/infra
    branch: main
  - name: acme/apps
    provider: git
    url: https://git.example.com/acme/apps.git
    username: stepform
    token: file:secrets/token
people:
  - email: Ana@Example.com
    teams: [sre]
    iam: ["arn:aws:sts::111111111111:assumed-role/AWSReservedSSO_Admin_*/ana@example.com"]
  - email: ben@example.com
    teams: [sre]
    iam: ["arn:aws:iam::111111111111:user/ben"]
admins:
  - ana@example.com
  - arn:aws:iam::111111111111:role/ops/BreakGlass
rules:
  - repository: infra
    match: ./envs/prod/
    approval: {team: sre, count: 2, timeout: 3d}
    plan_role: arn:aws:iam::222222222222:role/plan
    apply_role: arn:aws:iam::222222222222:role/apply
    region: eu-west-1
    profiles:
      dns:
        plan_role: arn:aws:iam::333333333333:role/dns-read
        apply_role: arn:aws:iam::333333333333:role/dns-write
    variables:
      release: 1.10
      db_password:
        secret: secretsmanager:prod/db#password
        preview: placeholder
    env:
      DD_API_KEY:
        secret: ssm:/datadog/key
        preview: {secret: "ssm:/datadog/read-key"}
  - repository: infra
    match: "envs/*"
    approval: none
  - repository: acme/apps
    match: "**"
