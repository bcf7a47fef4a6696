variable "broker_role_arn" {
  description = "The deployment's BrokerRole output. The role need not exist yet."
  type        = string

  validation {
    condition     = can(regex("^arn:aws[a-z-]*:iam::[0-9]{12}:role/[\\w+=,.@/-]+$", var.broker_role_arn))
    error_message = "Give a role's ARN without wildcards, such as arn:aws:iam::111111111111:role/stepform-eu-west-1-broker."
  }
}

variable "apply_policies" {
  description = "Managed policies for the apply role: ARNs, or the names of AWS's own. They must be known before apply."
  type        = set(string)

  validation {
    condition     = length(var.apply_policies) > 0
    error_message = "List at least one policy, such as PowerUserAccess."
  }
}

variable "name" {
  description = "Begins the roles' names, NAME-plan and NAME-apply."
  type        = string
  default     = "stepform"
}

variable "buckets" {
  description = "Names of buckets that both roles may read."
  type        = list(string)
  default     = []
}

variable "keys" {
  description = "ARNs of KMS keys with which both roles may decrypt."
  type        = list(string)
  default     = []
}

variable "secrets" {
  description = "ARNs of secrets and SSM parameters that both roles may read. Previews of unreviewed code can read them too."
  type        = list(string)
  default     = []
}

variable "permissions_boundary" {
  description = "ARN of a permissions boundary for both roles."
  type        = string
  default     = null
}
