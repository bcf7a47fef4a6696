terraform {
  backend "s3" {
    bucket         = "team-state"
    key            = "migrated.tfstate"
    use_lockfile   = true
    use_path_style = true
  }
}

resource "terraform_data" "this" {
  input = "applied"
}
