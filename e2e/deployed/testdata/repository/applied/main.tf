resource "terraform_data" "this" {
  input = "applied"
}
