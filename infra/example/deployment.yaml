version: 1
admins:
  - arn:aws:sts::111111111111:assumed-role/Admin/*
repositories:
  - name: infra
    provider: git
    url: https://github.com/example/infra.git
rules:
  - match: "production/**"
    plan_role: arn:aws:iam::222222222222:role/stepform-plan
    apply_role: arn:aws:iam::222222222222:role/stepform-apply
