package lambda

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambda"
)

// lookEvery keeps a page that is left open from paying for every secret at each reload.
const lookEvery = time.Minute

// askBrokerToLook is the web function's LookAgain, since it may read no rule's secret itself.
func (d *Deployment) askBrokerToLook() func(context.Context, string) error {
	var asked sync.Map
	return func(ctx context.Context, repository string) error {
		now := d.db.Now()
		if last, ok := asked.Load(repository); ok && now.Sub(last.(time.Time)) < lookEvery || len(d.access.Config.VariableSecrets(repository)) == 0 {
			return nil
		}
		asked.Store(repository, now)
		name, err := json.Marshal(repository)
		if err != nil {
			return err
		}
		out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{
			FunctionName: new(d.own.Name + "-broker"), Payload: fmt.Appendf(nil, `{"look":%s}`, name),
		})
		if err == nil && out.FunctionError != nil {
			err = fmt.Errorf("the broker failed: %.500s", out.Payload)
		}
		return err
	}
}
