terraform {
  required_version = ">= 1.4"
}

variable "replicas" {
  type    = number
  default = 2
}

data "terraform_remote_state" "network" {
  backend = "local"
  config = {
    path = "../../network/terraform.tfstate"
  }
}

module "api" {
  source = "../../modules/service"

  image    = "example/api:1.4.0"
  replicas = var.replicas
  subnets  = values(data.terraform_remote_state.network.outputs.subnets)
  hostname = "api.example.com"
}

output "url" {
  value = module.api.url
}
