package runner

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/text"
)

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
