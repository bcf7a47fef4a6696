package awsutil

// TableName is that of a deployment's records.
func TableName(deployment string) string { return deployment + "-records" }

// BucketName is that of a deployment's objects.
func BucketName(deployment, account, region string) string {
	return deployment + "-" + account + "-" + region
}
