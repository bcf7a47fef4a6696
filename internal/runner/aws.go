package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/text/mask"
)

const envAWSToken = "AWS_CONTAINER_AUTHORIZATION_TOKEN"

// awsSessions gives the engine AWS credentials that refresh, since a chained
// session lasts an hour and an apply may take longer. Set its exported fields, then Start it.
//
// The job's own role is served as container credentials. A named profile gets a
// credential_process that asks the same endpoint. A plan therefore freezes at
// most a profile's name, which the apply job maps to another role.
type awsSessions struct {
	Broker   *brokerClient
	Role     bool
	Profiles []string
	Region   string
	// Secrets learns each session before the engine does.
	Secrets *mask.Set
	Log     io.Writer

	*loopbackServer
	mu       sync.Mutex
	sessions map[string]awsSession
}

type awsSession struct {
	job.Credentials
	renew time.Time
}

// servedSession is a session as the SDKs read it. The endpoint's token is Token, and
// a process's is SessionToken.
type servedSession struct {
	Version         int    `json:"Version,omitempty"`
	AccessKeyID     string `json:"AccessKeyId"`
	SecretAccessKey string `json:"SecretAccessKey"`
	Token           string `json:"Token,omitempty"`
	SessionToken    string `json:"SessionToken,omitempty"`
	Expiration      string `json:"Expiration"`
}

// Start serves the sessions, writes the AWS configuration in dir, and returns
// the engine's environment for them. Close it afterwards.
func (s *awsSessions) Start(ctx context.Context, dir string) (map[string]string, error) {
	s.sessions = map[string]awsSession{}
	if s.Role {
		// The broker's reason is clearer than the provider's "no credentials".
		if _, err := s.session(ctx, ""); err != nil {
			return nil, err
		}
	}
	token := rand.Text()
	s.Secrets.Add(token)
	var err error
	s.loopbackServer, err = serveLoopback(token, func(r *http.Request) string { return r.Header.Get("Authorization") }, s.serve)
	if err != nil {
		return nil, err
	}
	env, err := s.configure(dir)
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("writing the AWS profiles: %w", err)
	}
	env[envAWSToken] = token
	if s.Role {
		env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = s.URL + "/role"
	}
	return env, nil
}

func (s *awsSessions) serve(w http.ResponseWriter, r *http.Request) {
	var index int
	profile := ""
	if _, err := fmt.Sscanf(r.URL.Path, "/profile/%d", &index); err == nil && index >= 0 && index < len(s.Profiles) {
		profile = s.Profiles[index]
	} else if r.URL.Path != "/role" || !s.Role {
		http.NotFound(w, r)
		return
	}
	// An SDK that tires of waiting asks again, and then finds the session.
	got, err := s.session(context.WithoutCancel(r.Context()), profile)
	if err != nil {
		fmt.Fprintf(s.Log, "stepform: %v\n", err)
		http.Error(w, err.Error(), http.StatusFailedDependency)
		return
	}
	answer := servedSession{AccessKeyID: got.AccessKeyID, SecretAccessKey: got.SecretAccessKey}
	expires := got.Expiration
	if profile == "" {
		answer.Token = got.SessionToken
	} else {
		answer.Version, answer.SessionToken = 1, got.SessionToken
		// The Go SDK uses a process's session up to its last instant.
		expires = expires.Add(-min(5*time.Minute, time.Until(expires)/2))
	}
	answer.Expiration = expires.UTC().Format(time.RFC3339)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

// session returns a session with at least half its life left, or an older one
// that still works if the broker gives no other.
func (s *awsSessions) session(ctx context.Context, profile string) (job.Credentials, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.sessions[profile]
	if time.Now().Before(old.renew) {
		return old.Credentials, nil
	}
	ask, usable := s.Broker.Call, time.Until(old.Expiration) > time.Minute
	if usable {
		ask = s.Broker.Try
	}
	var fresh job.Credentials
	if err := ask(ctx, job.RouteCredentials, job.CredentialsRequest{Profile: profile}, &fresh); err != nil {
		if usable {
			return old.Credentials, nil
		}
		return fresh, fmt.Errorf("getting AWS credentials for %s: %w", cmp.Or(profile, "the stack's role"), err)
	}
	s.Secrets.Add(fresh.SecretAccessKey, fresh.SessionToken)
	s.sessions[profile] = awsSession{fresh, time.Now().Add(time.Until(fresh.Expiration) / 2)}
	return fresh, nil
}

// HelperArgument is the first argument with which an SDK runs this program for
// a profile's credentials. A program that calls Run must then call CredentialHelper.
const HelperArgument = "credential-helper"

var profileName = regexp.MustCompile(`^[\w/.:@+=,-]+$`)

// configure writes the profiles, and returns the variables that make an SDK
// read them and none of the machine's.
func (s *awsSessions) configure(dir string) (map[string]string, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	names := s.Profiles
	if !slices.Contains(names, "default") {
		// With no credentials of its own, it falls through to the job's role.
		names = append(slices.Clone(names), "default")
	}
	var config strings.Builder
	for i, name := range names {
		switch {
		case name == "default":
			config.WriteString("[default]\n")
		case profileName.MatchString(name):
			fmt.Fprintf(&config, "[profile %s]\n", name)
		default:
			return nil, fmt.Errorf("%q cannot be a profile's name", name)
		}
		config.WriteString("output = json\n")
		if s.Region != "" {
			fmt.Fprintf(&config, "region = %s\n", s.Region)
		}
		if i < len(s.Profiles) {
			fmt.Fprintf(&config, "credential_process = %s %s %s/profile/%d\n", text.ShellQuote(program), HelperArgument, s.URL, i)
		}
	}
	configFile, keysFile := filepath.Join(dir, "aws-config"), filepath.Join(dir, "aws-credentials")
	env := map[string]string{"AWS_CONFIG_FILE": configFile, "AWS_SHARED_CREDENTIALS_FILE": keysFile, "AWS_SDK_LOAD_CONFIG": "1"}
	return env, errors.Join(os.WriteFile(configFile, []byte(config.String()), 0o600), os.WriteFile(keysFile, nil, 0o600))
}

// helperTimeout outlasts the runner's own tries at a broker that is away.
const helperTimeout = 10 * time.Minute

// CredentialHelper is the credential_process of a job's AWS profiles. It takes
// the arguments after HelperArgument and returns the exit status.
func CredentialHelper(args []string) int {
	if err := fetchSession(args, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "stepform:", err)
		return 1
	}
	return 0
}

// fetchSession copies to out the session at the address that is its only argument.
func fetchSession(args []string, out io.Writer) error {
	if len(args) != 1 || !strings.HasPrefix(args[0], "http://127.0.0.1:") {
		return errors.New(HelperArgument + " is run by the AWS profiles of a job, and takes the job's loopback address")
	}
	req, err := http.NewRequest(http.MethodGet, args[0], nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", os.Getenv(envAWSToken))
	resp, err := (&http.Client{Timeout: helperTimeout}).Do(req)
	if err != nil {
		return fmt.Errorf("asking the runner for credentials: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10))
		return fmt.Errorf("the runner gave no credentials: %s", strings.TrimSpace(string(reason)))
	}
	_, err = io.Copy(out, resp.Body)
	return err
}
