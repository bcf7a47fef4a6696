terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }

  backend "s3" {
    bucket         = "team-state"
    key            = "bucket.tfstate"
    use_lockfile   = true
    use_path_style = true
  }
}

variable "password" {
  type      = string
  sensitive = true
}

provider "aws" {
  s3_use_path_style = true
}

provider "aws" {
  alias   = "shared"
  profile = "shared"
}

resource "aws_s3_bucket" "this" {
  bucket = "made-by-stepform"
}

resource "aws_ssm_parameter" "this" {
  provider = aws.shared
  name     = "/made-by-stepform"
  type     = "SecureString"
  value    = var.password
}
