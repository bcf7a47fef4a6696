package runner

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text/mask"
)

// EnvPass lists more variables to inherit, as globs between commas or spaces.
const EnvPass = "STEPFORM_PASS_ENV"

const varPrefix = "TF_VAR_"

// defaultPath stands in where the runner has no PATH.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// machineEnv says how to find programs and reach the network. Every job gets it.
var machineEnv = strings.Fields(`
	PATH TMPDIR LANG LC_* TZ TF_CLI_CONFIG_FILE TF_REGISTRY_*
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
	SSL_CERT_FILE SSL_CERT_DIR AWS_CA_BUNDLE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
	AWS_ENDPOINT_URL* AWS_REGION AWS_DEFAULT_REGION`)

// callerEnv is a person's own credentials and tool configuration.
var callerEnv = strings.Fields(`
	HOME USER LOGNAME SHELL XDG_* SSH_AUTH_SOCK GIT_SSH GIT_SSH_COMMAND GIT_CONFIG_* NETRC GNUPGHOME
	TF_VAR_* TF_TOKEN_* TF_HTTP_* TF_CLOUD_* TF_ENCRYPTION TFE_* TFENV_* TOFUENV_* TENV_* ASDF_* MISE_*
	AWS_* GOOGLE_* GCLOUD_* CLOUDSDK_* ARM_* AZURE_* AZDO_* OCI_* ALICLOUD_* IBMCLOUD_* OS_* VSPHERE_* PROXMOX_*
	DIGITALOCEAN_* HCLOUD_* LINODE_* SCW_* CLOUDFLARE_* FASTLY_* TAILSCALE_*
	KUBECONFIG KUBE_* HELM_* DOCKER_* VAULT_* CONSUL_* NOMAD_* HCP_* SOPS_*
	GITHUB_TOKEN GITHUB_OWNER GITHUB_BASE_URL GITHUB_APP_* GITLAB_TOKEN GITLAB_BASE_URL
	DD_* DATADOG_* GRAFANA_* NEW_RELIC_* PAGERDUTY_* SENTRY_* OKTA_* AUTH0_*
	PG_* PGHOST PGPORT PGUSER PGPASSWORD PGDATABASE PGSSLMODE MYSQL_* SNOWFLAKE_* DATABRICKS_* MONGODB_ATLAS_*`)

// reservedEnv comes from neither the caller nor a rule. It is the runner's own,
// or would move the files that a bundle must hold.
var reservedEnv = strings.Fields(`STEPFORM_* TF_DATA_DIR TF_WORKSPACE TF_CLI_ARGS TF_PLUGIN_CACHE_* PWD`)

// secretEnv matches the inherited variables whose values are masked.
var (
	secretEnv = strings.Fields(`*TOKEN* *SECRET* *PASSWORD* *PASSPHRASE* *_KEY GOOGLE_CREDENTIALS`)
	placeEnv  = strings.Fields(`*_FILE *_PATH *_DIR *_URL *_URI *_ID *_NAME *_ARN`)
)

// shortestInherited keeps a setting such as USE_TOKEN=true from being masked everywhere.
const shortestInherited = 8

// looksSecret judges a variable by its name, in any case.
func looksSecret(name string) bool {
	name = strings.ToUpper(name)
	return matches(secretEnv, name) && !matches(placeEnv, name)
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

// getenv reads the environment that the runner was given.
func (j *claimedJob) getenv(name string) string {
	for _, pair := range slices.Backward(j.Environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (j *claimedJob) hasRoles() bool { return j.Work.Role || len(j.Work.Profiles) > 0 }

// environment picks the engine's environment, and has its secrets masked.
func (r *runner) environment(dir string) (map[string]string, error) {
	env, err := r.inherited()
	if err != nil {
		return nil, err
	}
	if !r.Inherit || r.hasRoles() {
		env["AWS_EC2_METADATA_DISABLED"] = "true"
	}
	if env["HOME"] == "" {
		env["HOME"] = filepath.Join(dir, "home")
		if err := os.Mkdir(env["HOME"], 0o700); err != nil {
			return nil, err
		}
	}
	if region := r.Work.Region; region != "" {
		env["AWS_REGION"], env["AWS_DEFAULT_REGION"] = region, region
	}
	given := map[string]job.Value{}
	maps.Copy(given, r.Work.Env)
	for name, value := range r.Work.Variables {
		given[varPrefix+name] = value
	}
	for name, value := range given {
		if value.Secret {
			r.secrets.Add(value.Text, printable(value.Text))
		}
		switch {
		case matches(reservedEnv, name):
			return nil, fmt.Errorf("the stack's rule sets %s, which only the runner may set", name)
		case strings.Contains(value.Text, "\x00"):
			return nil, fmt.Errorf("the value of %s has a NUL byte, which no environment can hold", name)
		}
		env[name] = value.Text
	}
	env["CHECKPOINT_DISABLE"], env["GIT_TERMINAL_PROMPT"] = "1", "0"
	// A source of format 1 has no .git, and must not be taken for part of a repository around it.
	env["GIT_CEILING_DIRECTORIES"] = dir
	return env, nil
}

// inherited returns the part of Environ that the job may have.
func (r *runner) inherited() (map[string]string, error) {
	var asked []string
	if r.Inherit {
		asked = strings.Fields(strings.ReplaceAll(r.getenv(EnvPass), ",", " "))
		for _, pattern := range asked {
			if _, err := path.Match(pattern, ""); err != nil {
				return nil, fmt.Errorf("%s has %q, which is not a glob", EnvPass, pattern)
			}
		}
		if !r.hasRoles() {
			asked = append(asked, callerEnv...)
		}
	}
	env := map[string]string{}
	for _, pair := range r.Environ {
		name, value, _ := strings.Cut(pair, "=")
		// The caller's keys would win over the job's role or token.
		rival := r.hasRoles() && strings.HasPrefix(name, "AWS_") || r.rivalsIdentity(name)
		if !matches(machineEnv, name) && (!matches(asked, name) || rival) || matches(reservedEnv, name) {
			continue
		}
		env[name] = value
		if looksSecret(name) && len(value) >= shortestInherited {
			r.secrets.Add(value)
		}
	}
	if file := env["TF_CLI_CONFIG_FILE"]; file != "" {
		// The engine runs in another directory.
		absolute, err := filepath.Abs(file)
		if err != nil {
			return nil, err
		}
		env["TF_CLI_CONFIG_FILE"] = absolute
	}
	return env, nil
}

// The inherited variables that could win over a job's identity in each cloud.
var (
	googleEnv = strings.Fields(`GOOGLE_* GCLOUD_* CLOUDSDK_*`)
	azureEnv  = strings.Fields(`ARM_* AZURE_* AZURESUBSCRIPTION_* ACTIONS_ID_TOKEN_* SYSTEM_ACCESSTOKEN SYSTEM_OIDCREQUESTURI`)
)

// rivalsIdentity reports whether a variable belongs to a cloud in which the job has an identity of its own.
func (r *runner) rivalsIdentity(name string) bool {
	identity := r.Work.Identity
	return identity != nil && (identity.Google != nil && matches(googleEnv, name) || identity.Azure != nil && matches(azureEnv, name))
}

// InheritedVariables returns, by variable, the TF_VAR_ that a runner with Inherit takes
// from environ, and its job.Encryption.
func InheritedVariables(environ []string, hasRoles bool) map[string]string {
	r := runner{&claimedJob{secrets: new(mask.Set)}}
	r.Inherit, r.Environ, r.Work = true, environ, &job.Work{Role: hasRoles}
	// The job itself reports an environment that it cannot use.
	env, _ := r.inherited()
	variables := map[string]string{}
	for name, value := range env {
		if variable, ok := strings.CutPrefix(name, varPrefix); ok {
			variables[variable] = value
		} else if name == job.Encryption {
			variables[name] = value
		}
	}
	return variables
}

// outside tells discovery of the variables that the run's jobs will get.
func (c checkoutJob) outside() discover.Outside {
	shell := func(hasRoles bool) map[string]string {
		if !c.Inherit {
			return nil
		}
		values := InheritedVariables(c.Environ, hasRoles)
		for name := range values {
			// What discovery finds is stored and shown.
			if looksSecret(name) {
				values[name] = stack.Unknown
			}
		}
		return values
	}
	return discover.Outside{Rules: c.Source.Rules, Stateful: c.Source.Stateful, Shell: shell(false), ShellWithRoles: shell(true)}
}
