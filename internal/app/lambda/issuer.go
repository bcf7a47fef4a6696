package lambda

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/issuer"
)

// equipIssuer never leaves the service to keep keys in the table, where every function could sign with them.
func (d *Deployment) equipIssuer() {
	keys := sync.OnceValues(func() ([]issuer.Key, error) {
		arns := os.Getenv("STEPFORM_ISSUER_KEYS")
		if arns == "" {
			return nil, errors.New("STEPFORM_ISSUER_KEYS is not set")
		}
		return issuer.KMSKeys(d.aws, strings.Split(arns, ",")), nil
	})
	d.service.Issuer.Keys = func(context.Context) ([]issuer.Key, error) { return keys() }
}
