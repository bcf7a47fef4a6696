resource "terraform_data" "this" {
  input = "waiting"
}
