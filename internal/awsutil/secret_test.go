package awsutil

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const abroad = "arn:aws:secretsmanager:eu-west-1:111111111111:secret:db-AbCdEf"

func services(w http.ResponseWriter, r *http.Request) {
	var in struct {
		SecretID, Name string
		WithDecryption bool
	}
	_ = json.NewDecoder(r.Body).Decode(&in)
	switch {
	case in.SecretID == "db":
		fmt.Fprint(w, `{"SecretString": "{\"password\": \"hunter2\", \"port\": 5432}"}`)
	case in.SecretID == "plain", in.SecretID == abroad && strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/"):
		fmt.Fprint(w, `{"SecretString": "hunter2"}`)
	case in.SecretID == "binary":
		fmt.Fprint(w, `{"SecretBinary": "aHVudGVyMg=="}`)
	case in.Name == "/a/b" && in.WithDecryption:
		fmt.Fprint(w, `{"Parameter": {"Value": "hunter2"}}`)
	default:
		http.Error(w, `{"__type": "ResourceNotFoundException"}`, http.StatusBadRequest)
	}
}

func file(t *testing.T, text string) deployment.Secret {
	path := filepath.Join(t.TempDir(), "a #1")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return deployment.Secret("file:" + path)
}

func TestResolve(t *testing.T) {
	awsenv.Serve(t, services)
	t.Setenv("A_SECRET", "hunter2")
	r := NewSecrets()
	for name, want := range map[deployment.Secret]string{
		"env:A_SECRET": "hunter2", "ssm:/a/b": "hunter2",
		"secretsmanager:plain": "hunter2", "secretsmanager:binary": "hunter2", "secretsmanager:" + abroad: "hunter2",
		"secretsmanager:db#password": "hunter2", "secretsmanager:db#port": "5432",
		file(t, "\ufeffhunter2\r\n\r\n"): "hunter2", file(t, " a\nb \n"): " a\nb ", file(t, "\xff\xfeh\x00i\x00\r\x00\n\x00"): "hi",
	} {
		if got, err := r.Resolve(t.Context(), name); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheCauseAndNoValue(t *testing.T) {
	awsenv.Serve(t, services)
	for name, want := range map[deployment.Secret]string{
		"hunter2": "must name a secret", "env:NOT_SET_ANYWHERE": "env:NOT_SET_ANYWHERE: it is empty or not set",
		file(t, "\n"): "it is empty", "file:/no/such/file": "no such file", "secretsmanager:gone": "ResourceNotFound",
		"secretsmanager:db#user": `it has no key "user"`, "secretsmanager:plain#a": "not a JSON object",
	} {
		_, err := NewSecrets().Resolve(t.Context(), name)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}

func TestLocalSecretsNeedNoAWS(t *testing.T) {
	awsenv.Serve(t, services)
	t.Setenv("AWS_PROFILE", "missing")
	r := NewSecrets()
	if _, err := r.Resolve(t.Context(), file(t, "a")); err != nil {
		t.Error(err)
	}
	if _, err := r.Resolve(t.Context(), "ssm:/a/b"); err == nil || !strings.Contains(err.Error(), "missing") {
		t.Errorf("with a broken profile: %v", err)
	}
}
