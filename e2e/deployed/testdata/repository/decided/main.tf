resource "terraform_data" "this" {
  input = "decided in the console"
}
