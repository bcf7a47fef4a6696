package runner

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

func TestTheEnvironmentIsExplicit(t *testing.T) {
	environ := strings.Fields(`PATH=/bin HTTPS_PROXY=p AWS_ENDPOINT_URL_S3=e SSL_CERT_FILE=c TF_CLI_CONFIG_FILE=/rc
		STEPFORM_JOB=j STEPFORM_BROKER=b STEPFORM_PASS_ENV=ACME_*,STEPFORM_*,AWS_PROFILE TF_DATA_DIR=d TF_CLI_ARGS_plan=-lock SLACK_TOKEN=s
		HOME=/home/me AWS_PROFILE=me AWS_SECRET_ACCESS_KEY=long-secret AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/r TF_VAR_a=1 SSH_AUTH_SOCK=s ACME_ID=1`)
	const (
		always = "PATH HTTPS_PROXY AWS_ENDPOINT_URL_S3 SSL_CERT_FILE TF_CLI_CONFIG_FILE "
		caller = "HOME AWS_PROFILE AWS_SECRET_ACCESS_KEY AWS_CONTAINER_CREDENTIALS_RELATIVE_URI TF_VAR_a SSH_AUTH_SOCK ACME_ID"
	)
	for name, c := range map[string]struct {
		inherit bool
		work    job.Work
		want    string
	}{
		"on AWS":                 {false, job.Work{}, always},
		"embedded":               {true, job.Work{}, always + caller},
		"embedded with a role":   {true, job.Work{Role: true}, always + "ACME_ID"},
		"embedded with profiles": {true, job.Work{Profiles: []string{"p"}}, always + "ACME_ID"},
	} {
		r := runner{&claimedJob{Options: Options{Environ: environ, Inherit: c.inherit}, Description: job.Description{Work: &c.work}, secrets: new(mask.Set)}}
		env, err := r.environment(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		var passed []string
		for _, pair := range environ {
			if key, value, _ := strings.Cut(pair, "="); env[key] == value {
				passed = append(passed, key)
			}
		}
		if got := strings.Join(passed, " "); got != strings.TrimSpace(c.want) {
			t.Errorf("%s passes %s\nwant %s", name, got, c.want)
		}
		own := strings.Contains(c.want, caller)
		if env["CHECKPOINT_DISABLE"] != "1" || env["HOME"] == "" || own == (env["AWS_EC2_METADATA_DISABLED"] == "true") {
			t.Errorf("%s: %v", name, env)
		}
		if own && r.secrets.String("long-secret me") != "*** me" {
			t.Errorf("%s does not mask the caller's key", name)
		}
	}
}

func TestTheEngineSeesNothingOfTheRunners(t *testing.T) {
	t.Setenv("FROM_THE_PROCESS", "1")
	r := newRig(t, "terraform")
	r.provision("env > $SCRATCH/env")
	r.opts.Inherit = true
	applied := r.deploy()
	r.has(r.read(r.scratch, "env"), "CHECKPOINT_DISABLE=1")
	r.lacks(r.read(r.scratch, "env"), "FROM_THE_PROCESS", applied.ID, applied.Secret, r.URL+"/")
}
