package deployment

// AWS holds the keys that only cdk deploy reads.
type AWS struct{}
