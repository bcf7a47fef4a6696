terraform {
  required_version = ">= 1.4"
}

variable "cidr" {
  type    = string
  default = "10.20.0.0/16"
}

variable "zones" {
  description = "The number of each zone's subnet within the VPC."
  type        = map(number)
  default     = { a = 0, b = 1 }
}

resource "terraform_data" "vpc" {
  triggers_replace = var.cidr
}

resource "terraform_data" "subnet" {
  for_each = var.zones

  triggers_replace = {
    vpc  = terraform_data.vpc.id
    cidr = cidrsubnet(var.cidr, 8, each.value)
  }
}

output "subnets" {
  value = { for zone, subnet in terraform_data.subnet : zone => subnet.triggers_replace.cidr }
}
