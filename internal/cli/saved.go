package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/stepform/stepform/internal/awsutil"
)

// savedLogin is what `stepform login` keeps for one server.
type savedLogin struct {
	Token string `json:"token"`
	// Expires is unknown for a pasted token.
	Expires time.Time `json:"expires,omitzero"`
}

// loginFile has the whole address in its name, so a token goes only to the server that made it.
func loginFile(server string) (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("finding where to keep the token: %w", err)
	}
	return filepath.Join(dir, "stepform", "logins", url.QueryEscape(strings.ToLower(server))+".json"), nil
}

// loadLogin returns the zero value when there is none.
func loadLogin(server string) (login savedLogin, err error) {
	path, err := loginFile(server)
	if err != nil {
		return login, nil //nolint:nilerr // With no home, nobody has logged in.
	}
	raw, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(raw, &login)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return savedLogin{}, fmt.Errorf("reading %s: %w: run `stepform login` again", path, err)
	}
	return login, nil
}

// save renames a new file into place, which has mode 0600 whatever the old one had.
func (l savedLogin) save(server string) error {
	path, err := loginFile(server)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("keeping the token: %w", err)
	}
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return fmt.Errorf("keeping the token: %w", err)
	}
	defer func() { _ = file.Cleanup() }()
	if err = json.NewEncoder(file).Encode(l); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("keeping the token: %w", err)
	}
	return nil
}

func forgetLogin(server string) error {
	path, err := loginFile(server)
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func fixedToken(token string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return token, nil }
}

// tokenSource tries the variable, then the saved login, then the caller's IAM identity.
func tokenSource(server *url.URL) func(context.Context) (string, error) {
	if token := strings.TrimSpace(os.Getenv(envToken)); token != "" {
		return fixedToken(token)
	}
	login, err := loadLogin(server.String())
	if err != nil {
		return func(context.Context) (string, error) { return "", err }
	}
	if login.Token != "" && (login.Expires.IsZero() || time.Now().Before(login.Expires)) {
		return fixedToken(login.Token)
	}
	source := awsutil.TokenSource(server.Host)
	return func(ctx context.Context) (string, error) {
		token, err := source(ctx)
		if err != nil && login.Token != "" {
			return "", fmt.Errorf("your sign-in to %s has expired: run `stepform login` again", server.Host)
		} else if err != nil {
			return "", fmt.Errorf("cannot sign in to %s: run `stepform login`, set %s to a token from `stepform token`, or provide AWS credentials to sign in with IAM\n%w", server.Host, envToken, err)
		}
		return token, nil
	}
}
