package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/github/appsetup"
	"github.com/stepform/stepform/internal/migrate"
)

// setupDocument has an error when the App was made and not stored as asked.
type setupDocument struct {
	appsetup.Result
	// Deployment is the lines for deployment.yaml.
	Deployment string `json:"deployment"`
	Error      string `json:"error,omitempty"`
}

func setupCommand(a *app) *cobra.Command {
	setup := &cobra.Command{Use: "setup", Short: "Connect a service that a deployment uses"}
	parent(setup, (*cobra.Command).Help)

	var o appsetup.Options
	var secret string
	var noBrowser bool
	github := &cobra.Command{
		Use:   "github",
		Short: "Create the GitHub App and store its key",
		Long: "Create a GitHub App with the permissions and events that Stepform needs. You confirm it in a browser.\n" +
			"Its key and webhook secret are stored as one secret, and never printed.",
		Example: "  stepform setup github --org acme --url https://stepform.example.com --secret secretsmanager:stepform/github-app",
		Args:    takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.URL, o.Secret = cmp.Or(o.URL, a.serverURL()), deployment.Secret(strings.TrimSpace(secret))
			return setupGitHub(cmd.Context(), a, o, noBrowser)
		},
	}
	flags := github.Flags()
	flags.StringVar(&o.Org, "org", "", "create the App in the organization `ORG` (default: your own account)")
	flags.StringVar(&o.APIURL, "api-url", "", "use the Enterprise Server whose API is at `URL`")
	flags.StringVar(&o.URL, "url", "", "send webhooks to the deployment at `URL` (default: --server, or no webhook)")
	flags.StringVar(&secret, "secret", "", "store the App in `NAME`: secretsmanager:ID, ssm:NAME or file:PATH (default: a file in your configuration directory)")
	flags.BoolVar(&o.Overwrite, "overwrite", false, "replace the secret if it exists")
	flags.StringVar(&o.Name, "name", "", "suggest `NAME` for the App (default: Stepform ORG)")
	flags.StringVar(&o.Listen, "listen", "", "serve the page on the loopback address `ADDR` (default: a free port)")
	noBrowserFlag(github, &noBrowser)
	setup.AddCommand(github)
	return setup
}

func setupGitHub(ctx context.Context, a *app, o appsetup.Options, noBrowser bool) error {
	if err := placeSecret(&o); err != nil {
		return err
	}
	if err := o.Check(); err != nil {
		return usagef("%v", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer catchInterrupts(cancel).stop()
	o.Warn = func(text string) { a.warnf("%s", text) }
	o.Ready = func(address string) {
		a.errs.Linef("Open this page in a browser on this machine, and confirm the App on GitHub:\n\n  %s\n", address)
		if !noBrowser {
			openBrowser(address)
		}
	}
	result, err := appsetup.Run(ctx, o)
	if result.ID == "" {
		return err
	}
	d := setupDocument{Result: result, Deployment: deploymentLines(result.Owner, o)}
	if err != nil {
		d.Error = err.Error()
	}
	return cmp.Or(err, a.result(d, func(v *screen) {
		v.Linef("Created the GitHub App %s, with the id %s.", safe(d.Name), d.ID)
		if d.Secret != "" {
			v.Linef("Its key is in %s.", safe(string(d.Secret)))
		}
		v.Linef("\nInstall it on your repositories, and on those of your private modules:\n\n%s", indented(d.InstallURL))
		v.Linef("\nThen add each repository to deployment.yaml:\n\n%s", indented(d.Deployment))
		v.Linef("\nWith stepform serve, add previews: true to have pull requests planned. Their code\nthen runs as the server's user.")
		if d.WebhookURL == "" {
			v.Linef("\nThe webhook is off. Once the deployment has an address, turn it on in the App's\nsettings, with that address followed by /webhooks/github.")
		}
	}))
}

// placeSecret keeps the key out of the working copy by default, where it could be committed.
func placeSecret(o *appsetup.Options) error {
	o.RescueDirs = []string{os.TempDir()}
	if config, err := os.UserConfigDir(); err == nil {
		dir := filepath.Join(config, "stepform")
		o.RescueDirs = []string{dir, os.TempDir()}
		o.Secret = cmp.Or(o.Secret, deployment.Secret("file:"+filepath.Join(dir, "github-app.json")))
	} else if o.Secret == "" {
		return usagef("say where to store the App with --secret: %v", err)
	}
	scheme, path, _ := o.Secret.Parts()
	if scheme != deployment.SchemeFile || o.Secret.Check() != nil {
		return nil
	}
	// Shells leave a tilde after "file:" as it is.
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("placing %s: %w", o.Secret, err)
		}
		path = filepath.Join(home, rest)
	}
	// deployment.yaml would read a relative path from its own directory.
	path, err := filepath.Abs(path)
	o.Secret = deployment.Secret("file:" + path)
	return err
}

func deploymentLines(owner string, o appsetup.Options) string {
	entry := migrate.Remote{Name: owner + "/REPOSITORY", Provider: deployment.ProviderGitHub, App: string(o.Secret)}
	if o.APIURL != deployment.GitHubAPI {
		entry.APIURL = o.APIURL
	}
	return entry.YAML()
}
