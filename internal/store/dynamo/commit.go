package dynamo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/stepform/stepform/internal/store"
)

// passing are the reasons for a canceled transaction that a fresh try may not meet.
var passing = []string{"None", "ConditionalCheckFailed", "TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"}

// Commit is a transaction even for one op. The SDK repeats a request whose answer
// was lost, and only a transaction has a token by which DynamoDB knows the repeat.
func (r *Records) Commit(ctx context.Context, ops ...store.Op) error {
	if err := store.CheckOps(ops); err != nil || len(ops) == 0 {
		return err
	}
	input := &dynamodb.TransactWriteItemsInput{ClientRequestToken: aws.String(rand.Text())}
	for _, op := range ops {
		input.TransactItems = append(input.TransactItems, r.part(op))
	}
	_, err := r.client.TransactWriteItems(ctx, input, func(o *dynamodb.Options) {
		o.Retryer = retry.AddWithErrorCodes(o.Retryer, (&types.TransactionInProgressException{}).ErrorCode())
	})
	lasting := func(reason types.CancellationReason) bool {
		return !slices.Contains(passing, aws.ToString(reason.Code))
	}
	if canceled, ok := errors.AsType[*types.TransactionCanceledException](err); ok && !slices.ContainsFunc(canceled.CancellationReasons, lasting) {
		return store.ErrConflict
	} else if err != nil {
		return fmt.Errorf("writing the record %v: %w", ops[0].Key, err)
	}
	return nil
}

func (r *Records) part(op store.Op) types.TransactWriteItem {
	var condition *string
	var names map[string]string
	var values item
	if op.Version == 0 {
		condition = aws.String("attribute_not_exists(pk)")
	} else if op.Version != store.AnyVersion {
		condition, names, values = aws.String("#version = :version"), map[string]string{"#version": "version"}, item{":version": number(op.Version)}
	}
	key := keyOf(op.Key)
	switch op.Verb {
	case store.Check:
		return types.TransactWriteItem{ConditionCheck: &types.ConditionCheck{
			TableName: r.table, Key: key, ConditionExpression: condition, ExpressionAttributeNames: names, ExpressionAttributeValues: values,
		}}
	case store.Delete:
		return types.TransactWriteItem{Delete: &types.Delete{
			TableName: r.table, Key: key, ConditionExpression: condition, ExpressionAttributeNames: names, ExpressionAttributeValues: values,
		}}
	}
	// A nil slice would be sent as null.
	key["body"] = &types.AttributeValueMemberB{Value: append([]byte{}, op.Value...)}
	key["version"], key["format"] = number(op.Version+1), number(store.Format)
	return types.TransactWriteItem{Put: &types.Put{
		TableName: r.table, Item: key, ConditionExpression: condition, ExpressionAttributeNames: names, ExpressionAttributeValues: values,
	}}
}
