package infra

import (
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/jsii-runtime-go"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/awsutil"
)

// retain keeps a resource for good, unless the deployment that first creates it
// rolls back: an empty leftover would block the next attempt.
const retain = awscdk.RemovalPolicy_RETAIN_ON_UPDATE_OR_DELETE

// addStorage creates the key, the table and the bucket. Their policies deny the
// data to outsiders and leave management alone, so CloudFormation can still
// update them and an administrator can still change a policy.
//
// The table and the bucket have fixed names so that deploying after a destroy
// stops at them, where a fresh empty pair would plan to create everything anew.
func (b *builder) addStorage() {
	functions := lo.Map(functionNames, func(name string, _ int) string { return b.roleARN(name) })
	insiders := slices.Concat(b.config.Cloud.Recovery, functions)

	b.Key = awskms.NewKey(b.Construct, jsii.String("Key"), &awskms.KeyProps{
		Description:       jsii.String("Stepform's plans, state and records: " + b.prefix),
		EnableKeyRotation: jsii.Bool(true),
		// Each of the first two rotations adds the key's whole price again.
		RotationPeriod: days(2560),
		RemovalPolicy:  retain,
	})
	// DynamoDB uses the key in the name of whoever manages the table, and never
	// reveals what it decrypts. The table's own policy guards the records.
	b.Key.AddToResourcePolicy(deny("kms:Decrypt", "kms:ReEncryptFrom").toAllBut(insiders).
		when("StringNotEquals", "kms:ViaService", b.via("dynamodb")).
		when("Null", "kms:EncryptionContext:aws:dynamodb:tableName", "true").on("*"), nil)

	table := awsutil.TableName(b.prefix)
	b.Table = awsdynamodb.NewTable(b.Construct, jsii.String("Table"), &awsdynamodb.TableProps{
		TableName:     &table,
		PartitionKey:  &awsdynamodb.Attribute{Name: jsii.String("pk"), Type: awsdynamodb.AttributeType_STRING},
		SortKey:       &awsdynamodb.Attribute{Name: jsii.String("sk"), Type: awsdynamodb.AttributeType_STRING},
		BillingMode:   awsdynamodb.BillingMode_PAY_PER_REQUEST,
		Encryption:    awsdynamodb.TableEncryption_CUSTOMER_MANAGED,
		EncryptionKey: b.Key,
		RemovalPolicy: retain,
		PointInTimeRecoverySpecification: &awsdynamodb.PointInTimeRecoverySpecification{
			PointInTimeRecoveryEnabled: jsii.Bool(true),
		},
		ResourcePolicy: awsiam.NewPolicyDocument(&awsiam.PolicyDocumentProps{Statements: &[]awsiam.PolicyStatement{
			deny("dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query", "dynamodb:Scan", "dynamodb:ConditionCheckItem",
				"dynamodb:PutItem", "dynamodb:UpdateItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem",
				"dynamodb:PartiQLSelect", "dynamodb:PartiQLInsert", "dynamodb:PartiQLUpdate", "dynamodb:PartiQLDelete",
				"dynamodb:ExportTableToPointInTime",
			).toAllBut(insiders).on(b.arn("dynamodb", "table/"+table)),
		}}),
	})

	b.Bucket = awss3.NewBucket(b.Construct, jsii.String("Bucket"), &awss3.BucketProps{
		BucketName:        jsii.String(awsutil.BucketName(b.prefix, b.account, b.region)),
		Versioned:         jsii.Bool(true),
		BlockPublicAccess: awss3.BlockPublicAccess_BLOCK_ALL(),
		ObjectOwnership:   awss3.ObjectOwnership_BUCKET_OWNER_ENFORCED,
		EnforceSSL:        jsii.Bool(true),
		EncryptionKey:     b.Key,
		BucketKeyEnabled:  jsii.Bool(true),
		RemovalPolicy:     retain,
		LifecycleRules: &[]*awss3.LifecycleRule{
			{Id: jsii.String("runs"), Prefix: jsii.String("runs/"), Expiration: days(max(b.config.Cloud.RunDays, b.config.RetentionDays+30)), NoncurrentVersionExpiration: days(30)},
			{Id: jsii.String("sources"), Prefix: jsii.String("source/"), NoncurrentVersionExpiration: days(30), ExpiredObjectDeleteMarker: jsii.Bool(true)},
			{Id: jsii.String("providers"), Prefix: jsii.String("providers/"), Expiration: days(365), NoncurrentVersionExpiration: days(1)},
			// Each version of a state has a key of its own, so only a purge leaves an old one here.
			{Id: jsii.String("purged"), Prefix: jsii.String("state/"), NoncurrentVersionExpiration: days(30)},
			{Id: jsii.String("uploads"), AbortIncompleteMultipartUploadAfter: days(7)},
		},
	})
	b.Bucket.AddToResourcePolicy(deny("s3:*").toAllBut(insiders).on(*b.Bucket.BucketArn() + "/*"))
	suppress(b.Bucket, waiver{"S1", "Only the five functions can reach an object. Access logs would need a second bucket, and CloudTrail's data events give the same."})
}

// via is the value of kms:ViaService for a service in this region.
func (n names) via(service string) string { return service + "." + n.region + ".amazonaws.com" }

func days(n int) awscdk.Duration { return awscdk.Duration_Days(jsii.Number(n)) }
