resource "terraform_data" "done" {
  count = 5
}

resource "terraform_data" "last" {
  depends_on = [terraform_data.done]

  provisioner "local-exec" {
    command = "kill -KILL $PPID"
  }
}
