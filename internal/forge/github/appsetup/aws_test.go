package appsetup_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// store is Secrets Manager and Parameter Store, with one secret between them.
type store struct {
	mu            sync.Mutex
	exists        bool
	value, denied string
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var in struct{ SecretString, Value, Type string }
	_ = json.NewDecoder(r.Body).Decode(&in)
	_, action, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	fault := ""
	switch {
	case s.denied != "" && strings.HasPrefix(action, s.denied):
		fault = "AccessDeniedException"
	case action == "GetSecretValue" && s.value == "", action == "PutSecretValue" && !s.exists:
		fault = "ResourceNotFoundException"
	case action == "GetParameter" && !s.exists:
		fault = "ParameterNotFound"
	case action == "CreateSecret" && s.exists, action == "PutParameter" && in.Type != "SecureString":
		fault = "ValidationException"
	case !strings.HasPrefix(action, "Get"):
		s.exists, s.value = true, in.SecretString+in.Value
	}
	if fault != "" {
		http.Error(w, `{"__type": "`+fault+`"}`, http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"SecretString": s.value, "Parameter": map[string]string{"Value": s.value}})
}

func (s *store) deny(action string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = action
}

func TestSecretsOnAWS(t *testing.T) {
	for _, name := range []deployment.Secret{"secretsmanager:stepform/app", "ssm:/stepform/app"} {
		t.Run(string(name), func(t *testing.T) {
			aws := &store{denied: "Put"}
			awsenv.Serve(t, aws.ServeHTTP)
			s := newSetup(t)
			s.Secret, s.RescueDirs = name, []string{t.TempDir()}
			_, err := s.run(nil)
			wantError(t, err, "AccessDeniedException")

			aws.deny("")
			rescued, err := s.run(func(address string) { aws.deny("Put"); s.submit(address) })
			wantError(t, err, "Its key is safe")
			s.works(rescued.Secret)

			aws.deny("")
			if _, err := s.run(s.confirm); err != nil {
				t.Fatalf("after an attempt that did not finish: %v", err)
			}
			_, err = s.run(nil)
			wantError(t, err, "--overwrite")
			s.Overwrite = true
			_, err = s.run(func(string) { s.cancel() })
			wantError(t, err, "stopped before")
			s.works(name)
		})
	}
}
