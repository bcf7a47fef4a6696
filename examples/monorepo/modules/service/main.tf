variable "image" {
  type = string
}

variable "replicas" {
  type = number
}

variable "subnets" {
  type = list(string)
}

variable "hostname" {
  description = "A service without one gets no load balancer."
  type        = string
  default     = null
}

resource "terraform_data" "service" {
  input = {
    image    = var.image
    replicas = var.replicas
    subnets  = var.subnets
  }
}

resource "terraform_data" "load_balancer" {
  count = var.hostname == null ? 0 : 1

  input            = { target = terraform_data.service.id }
  triggers_replace = var.hostname
}

output "url" {
  value = var.hostname == null ? null : "https://${var.hostname}"
}
