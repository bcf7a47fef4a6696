resource "terraform_data" "this" {
  input = "expired"
}
