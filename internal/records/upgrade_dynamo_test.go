//go:build deployed

package records_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/stepform/stepform/internal/store/dynamo"
	"github.com/stepform/stepform/internal/testkit/moto"
)

func TestAnUpgradeOnDynamoDB(t *testing.T) {
	t.Parallel()
	server := moto.Start(t)
	client := dynamodb.NewFromConfig(server.Config())
	busy.each(t, func(t *testing.T, m moment) {
		table := rand.Text()
		moto.CreateTable(t, server.Config(), table)
		for key, record := range m.records {
			must(client.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &table, Item: map[string]types.AttributeValue{
				"pk":      &types.AttributeValueMemberS{Value: key.Partition},
				"sk":      &types.AttributeValueMemberS{Value: key.Sort},
				"version": &types.AttributeValueMemberN{Value: fmt.Sprint(record.Version)},
				"format":  &types.AttributeValueMemberN{Value: "1"},
				"body":    &types.AttributeValueMemberB{Value: record.Value},
				// Format 1 marked each write, to know one whose answer was lost.
				"w0": &types.AttributeValueMemberS{Value: rand.Text()[:16]},
			}}))(t)
		}
		m.upgradeInACrowd(t, dynamo.New(server.Config(), table))
	})
}
