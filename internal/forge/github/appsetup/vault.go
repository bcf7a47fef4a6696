package appsetup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	secrettypes "github.com/aws/aws-sdk-go-v2/service/secretsmanager/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	ssmtypes "github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
)

var errTaken = errors.New("it already holds something: choose another --secret, or replace it with --overwrite")

// vault is the place of one secret.
type vault interface {
	// reserve proves, by writing, that save will work. It loses nothing.
	reserve(ctx context.Context) error
	save(ctx context.Context, value string) error
}

func checkSecret(name deployment.Secret) error {
	if err := name.Check(); err != nil {
		return fmt.Errorf("--secret %w", err)
	}
	switch scheme, id, key := name.Parts(); {
	case scheme == deployment.SchemeEnv:
		return errors.New("--secret needs a place that can be written: file:PATH, secretsmanager:ID or ssm:NAME")
	case key != "":
		return errors.New("--secret takes a whole secret: remove the # and what follows it")
	case scheme == deployment.SchemeSSM && strings.HasPrefix(id, "arn:"):
		return errors.New("--secret takes a parameter by its name, such as ssm:/stepform/github-app, since an ARN cannot be written to")
	}
	return nil
}

func openVault(ctx context.Context, name deployment.Secret, overwrite bool) (vault, error) {
	scheme, id, _ := name.Parts()
	if scheme == deployment.SchemeFile {
		return file{path: id, overwrite: overwrite}, nil
	}
	cfg, err := awsutil.LoadConfig(ctx)
	if err != nil {
		return nil, err
	}
	if named, err := arn.Parse(id); err == nil {
		cfg.Region = named.Region
	}
	if cfg.Region == "" {
		return nil, errors.New("no region is known: set AWS_REGION to the deployment's")
	}
	if scheme == deployment.SchemeSSM {
		return awsVault{parameter{ssm.NewFromConfig(cfg), id}, overwrite}, nil
	}
	return awsVault{managedSecret{secretsmanager.NewFromConfig(cfg), id}, overwrite}, nil
}

type file struct {
	path      string
	overwrite bool
}

func (f file) reserve(context.Context) error {
	switch info, err := os.Lstat(f.path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case !f.overwrite:
		return errTaken
	}
	probe, err := f.draft("probe")
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

func (f file) draft(value string) (string, error) {
	return writeNew(filepath.Dir(f.path), ".github-app-*", value)
}

func (f file) save(_ context.Context, value string) error {
	draft, err := f.draft(value)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if f.overwrite {
		return os.Rename(draft, f.path)
	}
	// Unlike a rename, a link never replaces a file.
	if err = os.Link(draft, f.path); errors.Is(err, fs.ErrExist) {
		return errTaken
	}
	return err
}

// writeNew writes a file that only its owner can read, and returns its path.
func writeNew(dir, pattern, value string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	out, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = out.WriteString(value + "\n")
	if err = errors.Join(err, out.Sync(), out.Close()); err != nil {
		return "", errors.Join(err, os.Remove(out.Name()))
	}
	return out.Name(), nil
}

// placeholder reserves a secret, and counts as empty for the next attempt.
const placeholder = `{"note":"stepform setup github has not finished"}`

// awsVault is a secret in Secrets Manager or Parameter Store.
type awsVault struct {
	secret interface {
		// get returns "" for a secret that does not exist.
		get(context.Context) (string, error)
		put(context.Context, string) error
	}
	overwrite bool
}

func (v awsVault) reserve(ctx context.Context) error {
	old, err := v.replaceable(ctx)
	if err != nil {
		return err
	}
	return v.secret.put(ctx, cmp.Or(old, placeholder))
}

func (v awsVault) save(ctx context.Context, value string) error {
	if _, err := v.replaceable(ctx); err != nil {
		return err
	}
	return v.secret.put(ctx, value)
}

func (v awsVault) replaceable(ctx context.Context) (string, error) {
	old, err := v.secret.get(ctx)
	if err == nil && old != "" && old != placeholder && !v.overwrite {
		return "", errTaken
	}
	return old, err
}

type managedSecret struct {
	client *secretsmanager.Client
	id     string
}

func noSuchSecret(err error) bool {
	_, is := errors.AsType[*secrettypes.ResourceNotFoundException](err)
	return is
}

func (s managedSecret) get(ctx context.Context) (string, error) {
	out, err := s.client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &s.id})
	switch {
	case noSuchSecret(err):
		return "", nil
	case err != nil:
		return "", err
	case out.SecretBinary != nil:
		return "", errors.New("it holds binary data: choose another --secret")
	}
	return aws.ToString(out.SecretString), nil
}

// put creates the secret empty, so that its first value takes the same permission as its last.
func (s managedSecret) put(ctx context.Context, value string) error {
	put := func() error {
		_, err := s.client.PutSecretValue(ctx, &secretsmanager.PutSecretValueInput{SecretId: &s.id, SecretString: &value})
		return err
	}
	if err := put(); !noSuchSecret(err) || arn.IsARN(s.id) {
		return err
	}
	if _, err := s.client.CreateSecret(ctx, &secretsmanager.CreateSecretInput{Name: &s.id, Description: new("Stepform's GitHub App")}); err != nil {
		return err
	}
	return put()
}

type parameter struct {
	client *ssm.Client
	name   string
}

func (p parameter) get(ctx context.Context) (string, error) {
	out, err := p.client.GetParameter(ctx, &ssm.GetParameterInput{Name: &p.name, WithDecryption: new(true)})
	if _, absent := errors.AsType[*ssmtypes.ParameterNotFound](err); absent {
		return "", nil
	} else if err != nil || out.Parameter == nil {
		return "", err
	}
	return aws.ToString(out.Parameter.Value), nil
}

func (p parameter) put(ctx context.Context, value string) error {
	_, err := p.client.PutParameter(ctx, &ssm.PutParameterInput{Name: &p.name, Value: &value, Type: ssmtypes.ParameterTypeSecureString, Overwrite: new(true)})
	return err
}
