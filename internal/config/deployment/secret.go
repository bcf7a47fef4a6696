package deployment

import (
	"errors"
	"regexp"
	"strings"

	"github.com/stepform/stepform/internal/flow"
)

// Where a secret can be kept.
const (
	SchemeEnv            = "env"
	SchemeFile           = "file"
	SchemeSecretsManager = "secretsmanager"
	SchemeSSM            = "ssm"
)

var (
	secretID     = regexp.MustCompile(`^(arn:aws[a-z-]*:secretsmanager:[a-z0-9-]+:\d{12}:secret:)?[\w/+=.@!-]+$`)
	parameterID  = regexp.MustCompile(`^(arn:aws[a-z-]*:ssm:[a-z0-9-]+:\d{12}:parameter/[\w./-]+|/[\w./-]+|[\w.-]+)$`)
	secretScheme = regexp.MustCompile(`^(env|file|secretsmanager|ssm):`)
	// credential matches the tokens and keys that announce themselves.
	credential = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY|^(gh[opsur]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20}|xox[abp]-\d)`)
)

// IsCredential reports whether a value is a token or a key, which belongs neither in this file nor in Git.
func IsCredential(value string) bool { return credential.MatchString(value) }

// Parts splits a secret's name. Only Secrets Manager has a key, which follows
// "#" and picks one field of a JSON secret.
func (s Secret) Parts() (scheme, id, key string) {
	scheme, id, _ = strings.Cut(string(s), ":")
	if scheme == SchemeSecretsManager {
		id, key, _ = strings.Cut(id, "#")
	}
	return scheme, id, key
}

// Check says what is wrong with the name. The text may be the secret itself,
// so no error repeats it.
func (s Secret) Check() error {
	scheme, id, key := s.Parts()
	switch {
	case strings.HasPrefix(string(s), "arn:") && strings.Contains(id, ":secretsmanager:"):
		return errors.New("is a bare ARN: put secretsmanager: before it")
	case strings.HasPrefix(string(s), "arn:") && strings.Contains(id, ":ssm:"):
		return errors.New("is a bare ARN: put ssm: before it")
	case !secretScheme.MatchString(string(s)) || credential.MatchString(id):
		return errors.New("must name a secret, never hold one: write env:NAME, file:PATH, secretsmanager:ID or ssm:NAME")
	case scheme == SchemeEnv && !flow.IsEnvName(id):
		return errors.New("needs a variable's name after env:, such as env:GIT_TOKEN")
	case scheme == SchemeFile && id == "":
		return errors.New("needs a path after file:, such as file:secrets/token")
	case scheme == SchemeSecretsManager && (!secretID.MatchString(id) || key == "" && strings.HasSuffix(string(s), "#")):
		return errors.New("needs a name or ARN after secretsmanager:, such as secretsmanager:prod/db or secretsmanager:prod/db#password")
	case scheme == SchemeSSM && !parameterID.MatchString(id):
		return errors.New("needs a name or ARN after ssm:, such as ssm:/prod/db/password")
	}
	return nil
}
