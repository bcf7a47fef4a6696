variable "password" {
  type = string
}

resource "terraform_data" "this" {
  input = var.password
}
