terraform {
  required_version = ">= 1.4"
}

variable "replicas" {
  type    = number
  default = 1
}

data "terraform_remote_state" "network" {
  backend = "local"
  config = {
    path = "../../network/terraform.tfstate"
  }
}

module "worker" {
  source = "../../modules/service"

  image    = "example/worker:1.4.0"
  replicas = var.replicas
  subnets  = values(data.terraform_remote_state.network.outputs.subnets)
}
