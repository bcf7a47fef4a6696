package service

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const role = "arn:aws:iam::111111111111:role/"

func parse(t *testing.T, text string) *deployment.Config {
	config, err := deployment.Parse("d.yaml", []byte("version: 1\n"+strings.ReplaceAll(text, "ROLE/", role)))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func expect(t *testing.T, checks []api.Check, want ...string) {
	t.Helper()
	var got []string
	for _, c := range checks {
		got = append(got, strings.ReplaceAll(c.Status+" "+c.Name+": "+c.Detail, role, ""))
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) || strings.Contains(fmt.Sprint(got), "hunter2") {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestAccess(t *testing.T) {
	trusts := map[string][]string{"tight": {awsenv.AccessKey}, "loose": {awsenv.AccessKey}, "apply": {awsenv.AccessKey, "loose"}}
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, signer, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
		signer, _, _ = strings.Cut(signer, "/")
		name := path.Base(r.FormValue("RoleArn"))
		if !slices.Contains(trusts[name], signer) {
			http.Error(w, `<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>`, http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<R><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>b</SecretAccessKey></Credentials></AssumeRoleResult></R>`, name)
	})
	t.Setenv("PRESENT", "hunter2")
	expect(t, CheckAccess(t.Context(), parse(t, `rules:
- {match: a, plan_role: "ROLE/tight", apply_role: "ROLE/apply", env: {A: {secret: "env:ABSENT"}, B: {secret: "env:PRESENT"}}}
- {match: b, plan_role: "ROLE/loose", apply_role: "ROLE/missing"}`)),
		"failed secret env:ABSENT", "ok secret env:PRESENT",
		"ok role apply", "ok role loose", "failed role missing: assuming missing, which must trust", "ok role tight",
		"failed reach of loose: it can assume apply,", "ok reach of tight")
}

func TestAccount(t *testing.T) {
	production := false
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/email/account" {
			fmt.Fprintf(w, `{"ProductionAccessEnabled": %t, "SendingEnabled": true}`, production)
			return
		}
		if name, ok := strings.CutPrefix(r.URL.Path, "/v2/email/identities/"); ok {
			if verified, known := map[string]bool{"bot@mail.example.com": false, "example.com": true}[name]; known {
				fmt.Fprintf(w, `{"VerifiedForSendingStatus": %t}`, verified)
			} else {
				http.Error(w, `{"__type": "NotFoundException"}`, http.StatusNotFound)
			}
			return
		}
		if strings.Contains(r.URL.Path, "account-settings") {
			fmt.Fprint(w, `{"AccountLimit": {"ConcurrentExecutions": 1000, "UnreservedConcurrentExecutions": 15}}`)
			return
		}
		const quota = `{"QuotaName": "Concurrently running builds for %s environment", "Value": %d}`
		fmt.Fprintf(w, `{"Quotas": [`+quota+","+quota+","+quota+"]}", "Linux/Small", 0, "Linux Lambda/2GB", 1, "ARM/Large", 5)
	})
	cfg, err := new(awsutil.LazyConfig).Get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	check := func(text string) []api.Check { return CheckAccount(t.Context(), cfg, parse(t, text)) }
	expect(t, check(""), "failed CodeBuild quota for Linux/Small: it is 0", "ok CodeBuild quota for Linux Lambda/2GB")
	expect(t, check("runner: fargate\nemail: {from: bot@example.org, region: eu-west-3}"),
		"warning SES: it is in its sandbox in eu-west-3", "failed sender bot@example.org: SES has verified neither")
	const onLambda = "runner: {deploy: fargate, preview: fargate, drift: lambda}\n"
	expect(t, check(onLambda), "failed Lambda concurrency: 15 at once, so jobs")
	expect(t, check(onLambda+"max_jobs: 5"), "ok Lambda concurrency")
	production = true
	expect(t, check("aws: {architecture: arm64, codebuild: {size: large}}"),
		"warning CodeBuild quota for ARM/Large: 5 at once, while max_jobs is 10", "warning CodeBuild quota for ARM Lambda/2GB: Service Quotas does not list")
	expect(t, check("runner: fargate\nemail: {from: Bot <bot@mail.example.com>}"), "ok SES", "ok sender bot@mail.example.com: SES has verified example.com")
	expect(t, check("runner: fargate\nemail: {from: bot@example.com, smtp: 'smtp://127.0.0.1'}"))
}

func TestRepositories(t *testing.T) {
	repo := testkit.NewRepo(t)
	repo.Commit(map[string]string{"main.tf": ""})
	config := parse(t, fmt.Sprintf("repositories: [{name: a, url: %[1]q}, {name: b, url: %[1]q, branch: later}, {name: c, url: %q}]", repo.Dir, t.TempDir()))
	expect(t, CheckRepositories(t.Context(), config.Repositories, func(r deployment.Repository) forge.Remote { return plaingit.Remote{Repository: r} }),
		"ok repository a: main is at ", "warning repository b: it answers, but the branch does not exist", "failed repository c: reading the refs")
}
