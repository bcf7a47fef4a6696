package cli

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"golang.org/x/oauth2"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/signin"
	"github.com/stepform/stepform/internal/text"
)

const loginWait = 10 * time.Minute

func noBrowserFlag(cmd *cobra.Command, noBrowser *bool) {
	cmd.Flags().BoolVar(noBrowser, "no-browser", false, "print the address, and open no browser")
}

// openBrowser does its best. Every caller prints the address too.
func openBrowser(address string) {
	// A server chooses some addresses, and must not choose a program's options or a local file.
	if !strings.HasPrefix(address, "https://") && !strings.HasPrefix(address, "http://") {
		return
	}
	program := strings.Fields(os.Getenv("BROWSER"))
	if len(program) == 0 {
		program = []string{lo.Ternary(runtime.GOOS == "darwin", "open", "xdg-open")}
	}
	// The browser outlives the command.
	browser := exec.CommandContext(context.Background(), program[0], append(program[1:], address)...)
	if browser.Start() == nil {
		go func() { _ = browser.Wait() }()
	}
}

func loginCommand(a *app) *cobra.Command {
	var noBrowser, paste bool
	cmd := &cobra.Command{
		Use:   "login [URL]",
		Short: "Sign in to a deployment",
		Long: "Sign in to a deployment through the browser, and keep its token for --server.\n" +
			"Where no browser can reach this machine, make a token in the console and paste it.",
		Args: takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			address := a.serverURL()
			if len(args) > 0 && (a.server != "" || a.data != "") {
				return usagef("give the deployment's address once: as URL, or with --server")
			} else if len(args) > 0 {
				address = args[0]
			} else if address == "" {
				return usagef("say which deployment, as in stepform login https://stepform.example.com")
			}
			client, err := remoteClient(address)
			if err != nil {
				return err
			}
			var got savedLogin
			if paste {
				got, err = readToken(a, client.URL)
			} else {
				got, err = authorize(cmd.Context(), a, client, !noBrowser)
			}
			if err != nil {
				return err
			}
			return keepLogin(cmd.Context(), a, client, got)
		},
	}
	noBrowserFlag(cmd, &noBrowser)
	cmd.Flags().BoolVar(&paste, "paste", false, "read a token from standard input")
	return cmd
}

func readToken(a *app, server string) (savedLogin, error) {
	if a.keyboard.Attended() {
		a.errs.Linef("Make a token at %s, and paste it here:", safe(server+signin.TokensPath))
	}
	line, err := bufio.NewReader(io.LimitReader(a.stdin, 4096)).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return savedLogin{}, fmt.Errorf("reading the token: %w", err)
	}
	return pasted(line)
}

// pasted sends nothing that is not a token, since it may be some other secret.
func pasted(line string) (savedLogin, error) {
	token := strings.Trim(text.Decode(line), " \t\r\n\"'")
	if !strings.HasPrefix(token, signin.TokenPrefix) || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return savedLogin{}, errors.New("that is not a token: one is a single word that begins with " + signin.TokenPrefix)
	}
	return savedLogin{Token: token}, nil
}

// authorize takes whichever comes first: the browser's code, or a pasted token.
func authorize(ctx context.Context, a *app, client *api.Client, browse bool) (savedLogin, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return savedLogin{}, fmt.Errorf("listening for the browser: %w: use --paste", err)
	}
	config := oauth2.Config{
		ClientID: "stepform", RedirectURL: "http://" + listener.Addr().String() + "/callback",
		Endpoint: oauth2.Endpoint{AuthURL: client.URL + signin.AuthorizePath, TokenURL: client.URL + signin.ExchangePath, AuthStyle: oauth2.AuthStyleInParams},
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	codes := make(chan string, 1)
	server := &http.Server{Handler: catchCode(state, codes), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	address := config.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier))
	a.errs.Linef("To sign in, open:\n  %s", safe(address))
	if a.keyboard.Attended() {
		a.errs.Linef("Or make a token at %s, and paste it here.", safe(client.URL+signin.TokensPath))
	}
	if browse && (a.errs.terminal || os.Getenv("BROWSER") != "") {
		openBrowser(address)
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: client.Transport}), loginWait)
	defer cancel()
	for {
		select {
		case code := <-codes:
			if code == "" {
				return savedLogin{}, errors.New("the sign-in was canceled in the browser")
			}
			token, err := config.Exchange(ctx, code, oauth2.VerifierOption(verifier))
			if err != nil {
				return savedLogin{}, fmt.Errorf("trading the browser's code for a token: %w", err)
			}
			return savedLogin{Token: token.AccessToken, Expires: token.Expiry.UTC().Truncate(time.Second)}, nil
		case <-ctx.Done():
			return savedLogin{}, fmt.Errorf("no browser answered in %s: try `stepform login --paste`", loginWait)
		case <-time.After(frame):
		}
		if a.keyboard.Attended() {
			if line, typed, _ := a.keyboard.Line(frame); typed && strings.TrimSpace(line) != "" {
				return pasted(line)
			}
		}
	}
}

// catchCode ignores a request without the state, which any web page could make. It passes on an empty code for a cancel.
func catchCode(state string, codes chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		code := query.Get("code")
		if query.Get("state") != state || code == "" && !query.Has("error") {
			http.Error(w, "This is not the sign-in that stepform login is waiting for.", http.StatusBadRequest)
			return
		}
		done := lo.Ternary(code == "", "The sign-in is canceled. ", "") + "You can close this tab and go back to the terminal.\n"
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Content-Length", fmt.Sprint(len(done)))
		_, _ = io.WriteString(w, done)
		_ = http.NewResponseController(w).Flush() // The listener closes soon after.
		select {
		case codes <- code:
		default:
		}
	}
}

// keepLogin stores a token once the server has accepted it.
func keepLogin(ctx context.Context, a *app, client *api.Client, login savedLogin) error {
	client.Token = fixedToken(login.Token)
	me, err := client.Whoami(ctx)
	if err != nil {
		return err
	}
	old, _ := loadLogin(client.URL) // Logging in again is the cure for a damaged file.
	if err := login.replacing(old).save(client.URL); err != nil {
		return fmt.Errorf("keeping the token: %w", err)
	}
	if os.Getenv(envToken) != "" {
		a.warnf("%s is set, and is used instead until you unset it", envToken)
	}
	return a.result(struct {
		Server string `json:"server"`
		api.Identity
		Expires time.Time `json:"expires,omitzero"`
	}{client.URL, me, login.Expires}, func(v *screen) {
		until := ""
		if !login.Expires.IsZero() {
			until = ", until " + clock(login.Expires)
		}
		v.Linef("Signed in to %s as %s%s.", safe(client.URL), safe(me.Name), until)
		if os.Getenv(envServer) == "" {
			v.Linef("To use it without --server:\n  export %s=%s", envServer, safe(client.URL))
		}
	})
}

// savedLogin is what `stepform login` keeps for one server.
type savedLogin struct {
	Token string `json:"token"`
	// Expires is unknown for a pasted token.
	Expires time.Time `json:"expires,omitzero"`
	// Earlier has the tokens that this one has replaced, for logout to revoke.
	// A login does not revoke them, since others may have been made with them.
	Earlier []savedLogin `json:"earlier,omitempty"`
}

func (l savedLogin) works() bool {
	return l.Token != "" && (l.Expires.IsZero() || time.Now().Before(l.Expires))
}

// replacing keeps what an earlier login holds that may still work.
func (l savedLogin) replacing(old savedLogin) savedLogin {
	all := append([]savedLogin{{Token: old.Token, Expires: old.Expires}}, old.Earlier...)
	l.Earlier = slices.DeleteFunc(all, func(other savedLogin) bool { return !other.works() || other.Token == l.Token })
	return l
}

// tokens lists them all, newest first.
func (l savedLogin) tokens() []string {
	return lo.Compact(append([]string{l.Token}, lo.Map(l.Earlier, func(e savedLogin, _ int) string { return e.Token })...))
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
		return err
	}
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := json.NewEncoder(file).Encode(l); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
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
	if login.works() {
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
