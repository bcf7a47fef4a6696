output "plan_role" {
  description = "The plan_role of a rule in deployment.yaml."
  value       = aws_iam_role.job["plan"].arn
}

output "apply_role" {
  description = "The apply_role of a rule in deployment.yaml."
  value       = aws_iam_role.job["apply"].arn
}
