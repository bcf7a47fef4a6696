package awsutil

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/text"
)

// Secrets reads the secrets that deployment.yaml names, and is safe for concurrent use.
// Nothing is cached, so a rotated secret reaches the next job, and no error holds a value.
type Secrets struct {
	aws LazyConfig
}

// NewSecrets returns Secrets that turn to AWS only for a secret kept there.
func NewSecrets() *Secrets { return &Secrets{} }

// Resolve returns the secret's value. An empty one is an error, since it is
// nearly always a variable or file that nobody filled in.
func (r *Secrets) Resolve(ctx context.Context, name deployment.Secret) (string, error) {
	err := name.Check()
	if err != nil {
		return "", fmt.Errorf("reading a secret: the setting %w", err)
	}
	var value string
	switch scheme, id, key := name.Parts(); scheme {
	case deployment.SchemeEnv:
		value = os.Getenv(id)
	case deployment.SchemeFile:
		value, err = fromFile(id)
	case deployment.SchemeSecretsManager:
		value, err = r.fromSecretsManager(ctx, id, key)
	case deployment.SchemeSSM:
		value, err = r.fromSSM(ctx, id)
	}
	if err == nil && value == "" {
		err = errors.New("it is empty or not set")
	}
	if err != nil {
		return "", fmt.Errorf("reading the secret %s: %w", name, err)
	}
	return value, nil
}

const maxFile = 1 << 20

// fromFile drops what an editor or a shell adds: a byte order mark, with
// PowerShell's UTF-16, and final line ends.
func fromFile(path string) (string, error) {
	data, err := bounded.ReadFile(path, maxFile)
	if err != nil {
		return "", err
	}
	return strings.TrimRight(string(text.Decode(data)), "\r\n"), nil
}

// configFor picks the region of id when that is an ARN.
func (r *Secrets) configFor(ctx context.Context, id string) (aws.Config, error) {
	cfg, err := r.aws.Get(ctx)
	if parsed, notARN := arn.Parse(id); notARN == nil {
		cfg.Region = parsed.Region
	}
	if err == nil && cfg.Region == "" {
		err = errors.New("no region is known: set AWS_REGION, or name the secret by its ARN")
	}
	return cfg, err
}

func (r *Secrets) fromSecretsManager(ctx context.Context, id, key string) (string, error) {
	cfg, err := r.configFor(ctx, id)
	if err != nil {
		return "", err
	}
	out, err := secretsmanager.NewFromConfig(cfg).GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if err != nil {
		return "", err
	}
	value := string(out.SecretBinary)
	if out.SecretString != nil {
		value = *out.SecretString
	}
	if key == "" {
		return value, nil
	}
	return field(value, key)
}

// field returns a string as it is, and any other value as JSON.
func field(object, key string) (string, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(object), &fields) != nil {
		return "", fmt.Errorf("it is not a JSON object: remove #%s to use it whole", key)
	}
	raw, ok := fields[key]
	if !ok {
		return "", fmt.Errorf("it has no key %q", key)
	}
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text, nil
	}
	return string(raw), nil
}

func (r *Secrets) fromSSM(ctx context.Context, id string) (string, error) {
	cfg, err := r.configFor(ctx, id)
	if err != nil {
		return "", err
	}
	out, err := ssm.NewFromConfig(cfg).GetParameter(ctx, &ssm.GetParameterInput{Name: &id, WithDecryption: aws.Bool(true)})
	if err != nil || out.Parameter == nil {
		return "", err
	}
	return aws.ToString(out.Parameter.Value), nil
}
