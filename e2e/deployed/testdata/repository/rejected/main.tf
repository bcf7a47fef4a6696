resource "terraform_data" "this" {
  input = "rejected"
}
