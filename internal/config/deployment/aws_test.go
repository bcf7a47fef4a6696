package deployment_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
)

func parseAWS(text string) (*deployment.Config, error) {
	return deployment.Parse("deployment.yaml", []byte("version: 1\n"+text+"\n"))
}

func TestRunnerForEachKindOfRun(t *testing.T) {
	for text, want := range map[string]deployment.Runners{
		"":                {Deploy: "codebuild", Preview: "codebuild", Drift: "codebuild"},
		"runner:":         {Deploy: "codebuild", Preview: "codebuild", Drift: "codebuild"},
		"runner: fargate": {Deploy: "fargate", Preview: "fargate", Drift: "fargate"},
		"runner: lambda":  {Deploy: "codebuild", Preview: "codebuild", Drift: "lambda"},
		"runner: {deploy: lambda, preview: fargate}": {Deploy: "lambda", Preview: "fargate", Drift: "codebuild"},
	} {
		if config, err := parseAWS(text); err != nil || config.Runner != want {
			t.Errorf("%q: got %+v, %v; want %+v", text, config, err, want)
		}
	}
}

func TestAWSDefaults(t *testing.T) {
	config, err := parseAWS("aws: {account: 012345678901}")
	if err != nil {
		t.Fatal(err)
	}
	c := config.Cloud
	if c.Account != "012345678901" || c.Architecture != "amd64" || c.LogDays != 90 || c.RunDays != 400 || c.VPC != nil || c.CreateRoles != nil {
		t.Errorf("got %+v", c)
	}
	// An apply of three hours must fit.
	if usual := (deployment.Compute{Size: "small", Timeout: 4 * time.Hour}); c.CodeBuild != usual || c.Fargate != usual || c.Lambda.Timeout != 15*time.Minute {
		t.Errorf("got %+v", c)
	}
}

func TestAWSFaultsGiveTheirLine(t *testing.T) {
	const vpc = "aws:\n  vpc:\n    id: vpc-0a1b2c3d\n"
	const roles = "aws:\n  create_roles:\n    apply_policies: [PowerUserAccess]\n"
	for text, want := range map[string]string{
		"runner: ec2":                               `:2: unknown runner "ec2": use one of codebuild, fargate, lambda`,
		"runner:\n  drift: Lambda":                  `:3: unknown runner "Lambda"`,
		"runner:\n  preview: lambda":                ":3: previews cannot run on lambda",
		"runner:\n  deplyo: lambda":                 `:3: unknown key "deplyo": did you mean "deploy"?`,
		"runner: [fargate]":                         `:2: "runner" must be`,
		"aws:\n  account: 1234":                     `:3: "1234" is not an account's`,
		"aws:\n  region: Ireland":                   `:3: "Ireland" is not a region`,
		"aws:\n  architecture: x86":                 `:3: unknown architecture "x86"`,
		"aws:\n  fargate: {size: huge}":             `:3: unknown size "huge"`,
		"aws:\n  codebuild: {timeout: 37h}":         ":3: the timeout must be whole minutes from 5m to 2160m",
		"aws:\n  codebuild: {timeout: 5m30s}":       ":3: the timeout must be whole minutes",
		"aws:\n  lambda: {timeout: 16m}":            ":3: the timeout must be whole minutes from 5m to 15m",
		"aws:\n  lambda: {image: 'debian:13'}":      ":3: Lambda takes only images in a private ECR",
		"aws:\n  fargate: {image: 'a b'}":           `:3: "a b" is not an image`,
		"aws:\n  alarm_email: Ops <o@example.com>":  ":3: \"Ops <o@example.com>\" is not an email address",
		"aws:\n  log_days: 10":                      ":3: CloudWatch cannot keep logs for 10 days",
		"aws:\n  run_days: 30":                      ":3: run_days must be at least 90",
		"aws:\n  recovery: ['*']":                   `:3: "*" is not a role's ARN`,
		"aws:\n  create_roles: {}":                  ":3: list from 1 to 10 managed policies",
		roles + "    keys: [alias/state]":           `:5: "alias/state" is not a KMS key's ARN`,
		roles + "    buckets: ['s3://state']":       `:5: "s3://state" is not a bucket's name`,
		roles + "    secrets: [prod/db]":            `:5: "prod/db" is not the ARN of a secret`,
		vpc + "    subnets: []":                     ":5: list from 1 to 16 subnets",
		vpc + "    subnets:\n      - sg-0a1b2c3d":   `:6: "sg-0a1b2c3d" is not a subnet's id`,
		"aws:\n  vpc: {subnets: [subnet-0a1b2c3d]}": `:3: "" is not a VPC's id`,

		"aws:\n  recovery: ['arn:aws:iam::111111111111:role/*']":               ":3: \"arn:aws:iam::111111111111:role/*\" is not a role's ARN",
		vpc + "    subnets:\n      - subnet-0a1b2c3d\n      - subnet-0a1b2c3d": `:7: "subnet-0a1b2c3d" is listed twice`,
		vpc + "    subnets: [subnet-0a1b2c3d]\n    public_ip: true":            ":6: only Fargate tasks can have a public address",
	} {
		_, err := parseAWS(text)
		if err == nil || !strings.HasPrefix(err.Error(), "deployment.yaml"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestStarterAndGuideAreValid(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	starter := read("../../../deployment.yaml")
	// The settings are the comments that begin with a key or with further blanks.
	uncommented := regexp.MustCompile(`(?m)^# (\w+:$| )`).ReplaceAllString(starter, "$1")
	files := []string{starter, uncommented}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read("../../../docs/deploying.md"), -1) {
		if !strings.Contains(block[1], "version:") {
			block[1] = "version: 1\n" + block[1]
		}
		files = append(files, block[1])
	}
	var complete int
	for _, file := range files {
		config, err := deployment.Parse("deployment.yaml", []byte(file))
		if err != nil {
			t.Errorf("%v\n%s", err, file)
		} else if len(config.Admins) > 0 && len(config.Repositories) > 0 && len(config.Rules) > 0 && config.Cloud.CreateRoles != nil {
			complete++
		}
	}
	if complete != 2 {
		t.Errorf("%d files could make a first apply, want the filled-in starter and the guide's", complete)
	}
}
