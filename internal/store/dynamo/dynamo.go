// Package dynamo keeps records in a DynamoDB table whose keys are the strings
// pk and sk.
package dynamo

import (
	"context"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/stepform/stepform/internal/store"
)

type item = map[string]types.AttributeValue

// Records implements store.Records.
type Records struct {
	client *dynamodb.Client
	table  *string
}

func New(cfg aws.Config, table string) *Records {
	return &Records{client: dynamodb.NewFromConfig(cfg), table: &table}
}

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

func number(n int64) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(n, 10)}
}

func keyOf(key store.Key) item { return item{"pk": text(key.Partition), "sk": text(key.Sort)} }

func textIn(it item, name string) string {
	if s, ok := it[name].(*types.AttributeValueMemberS); ok {
		return s.Value
	}
	return ""
}

func decode(it item) (store.Record, error) {
	record := store.Record{Key: store.Key{Partition: textIn(it, "pk"), Sort: textIn(it, "sk")}}
	version, hasVersion := it["version"].(*types.AttributeValueMemberN)
	value, hasValue := it["body"].(*types.AttributeValueMemberB)
	if !hasVersion || !hasValue {
		return record, fmt.Errorf("the item %v is not a record", record.Key)
	}
	if mark, ok := it["format"].(*types.AttributeValueMemberN); ok {
		format, _ := strconv.Atoi(mark.Value)
		if err := store.CheckFormat(format); err != nil {
			return record, fmt.Errorf("reading the record %v: %w", record.Key, err)
		}
	}
	var err error
	record.Value = value.Value
	record.Version, err = strconv.ParseInt(version.Value, 10, 64)
	return record, err
}

// Get reads the latest version.
func (r *Records) Get(ctx context.Context, key store.Key) (store.Record, error) {
	out, err := r.client.GetItem(ctx, &dynamodb.GetItemInput{TableName: r.table, Key: keyOf(key), ConsistentRead: aws.Bool(true)})
	if err != nil {
		return store.Record{}, fmt.Errorf("reading the record %v: %w", key, err)
	}
	if len(out.Item) == 0 {
		return store.Record{}, store.ErrNotFound
	}
	return decode(out.Item)
}

// Query follows DynamoDB's pages until it has q.Limit records.
func (r *Records) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	input := &dynamodb.QueryInput{
		TableName:                 r.table,
		ConsistentRead:            aws.Bool(true),
		ScanIndexForward:          aws.Bool(!q.Descending),
		KeyConditionExpression:    aws.String("pk = :pk"),
		ExpressionAttributeValues: item{":pk": text(q.Partition)},
	}
	if q.After != "" {
		input.KeyConditionExpression = aws.String("pk = :pk AND sk > :after")
		if q.Descending {
			input.KeyConditionExpression = aws.String("pk = :pk AND sk < :after")
		}
		input.ExpressionAttributeValues[":after"] = text(q.After)
	}
	var records []store.Record
	for {
		if q.Limit > 0 {
			input.Limit = aws.Int32(int32(min(q.Limit-len(records), 1<<20)))
		}
		out, err := r.client.Query(ctx, input)
		if err != nil {
			return nil, fmt.Errorf("reading the records of %s: %w", q.Partition, err)
		}
		for _, it := range out.Items {
			record, err := decode(it)
			if err != nil {
				return nil, err
			}
			records = append(records, record)
		}
		if len(out.LastEvaluatedKey) == 0 || q.Limit > 0 && len(records) >= q.Limit {
			return records, nil
		}
		input.ExclusiveStartKey = out.LastEvaluatedKey
	}
}
