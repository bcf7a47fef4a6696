# The two roles through which Stepform manages an AWS account. The construct
# infra.TargetRoles makes the same pair with CDK.

terraform {
  required_version = ">= 1.3"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

locals {
  partition      = split(":", var.broker_role_arn)[1]
  broker_account = split(":", var.broker_role_arn)[4]

  policies = { plan = ["ReadOnlyAccess"], apply = var.apply_policies }
  attachments = merge([
    for kind, policies in local.policies : {
      for policy in policies : "${kind} ${policy}" => {
        kind = kind
        arn  = startswith(policy, "arn:") ? policy : "arn:${local.partition}:iam::aws:policy/${policy}"
      }
    }
  ]...)

  reads = [
    for statement in [
      {
        Effect   = "Allow"
        Action   = ["s3:ListBucket", "s3:GetObject"]
        Resource = flatten([for name in var.buckets : ["arn:${local.partition}:s3:::${name}", "arn:${local.partition}:s3:::${name}/*"]])
      },
      {
        Effect   = "Allow"
        Action   = ["kms:Decrypt"]
        Resource = var.keys
      },
      {
        Effect   = "Allow"
        Action   = ["secretsmanager:DescribeSecret", "secretsmanager:GetSecretValue", "ssm:GetParameter", "ssm:GetParameters"]
        Resource = var.secrets
      },
    ] : statement if length(statement.Resource) > 0
  ]
}

resource "aws_iam_role" "job" {
  for_each = toset(["plan", "apply"])

  name                 = "${var.name}-${each.key}"
  description          = "Stepform's ${each.key} jobs"
  permissions_boundary = var.permissions_boundary

  # Naming the broker in a condition lets either side come first, and keeps the
  # trust when the broker's role is made anew.
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = ["sts:AssumeRole", "sts:TagSession", "sts:SetSourceIdentity"]
      Principal = { AWS = "arn:${local.partition}:iam::${local.broker_account}:root" }
      Condition = { ArnEquals = { "aws:PrincipalArn" = var.broker_role_arn } }
    }]
  })
}

resource "aws_iam_role_policy_attachment" "job" {
  for_each = local.attachments

  role       = aws_iam_role.job[each.value.kind].name
  policy_arn = each.value.arn
}

resource "aws_iam_role_policy" "reads" {
  for_each = toset(length(local.reads) > 0 ? ["plan", "apply"] : [])

  name   = "reads"
  role   = aws_iam_role.job[each.key].name
  policy = jsonencode({ Version = "2012-10-17", Statement = local.reads })
}
