resource "terraform_data" "this" {
  provisioner "local-exec" {
    command = "echo \"the key is $API_KEY\"; exit 7"
  }
}
