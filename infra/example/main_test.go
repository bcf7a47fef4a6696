package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/testkit/cfn"
)

func TestTheTwoAccountsTrustEachOther(t *testing.T) {
	t.Setenv("STEPFORM_BINARIES", cfn.StandIns(t))
	out := t.TempDir()
	t.Cleanup(jsii.Close)
	app := awscdk.NewApp(&awscdk.AppProps{Outdir: &out})
	if err := define(app); err != nil {
		t.Fatal(err)
	}
	app.Synth(nil)
	load := func(name, account string) *cfn.Template {
		template, err := cfn.Load(filepath.Join(out, name+".template.json"), account, "eu-west-1")
		if err != nil {
			t.Fatal(err)
		}
		return template
	}
	tooling, production := load("Tooling", "111111111111"), load("Production", "222222222222")

	broker := "arn:aws:iam::111111111111:role/stepform-eu-west-1-broker"
	for _, role := range []string{"arn:aws:iam::222222222222:role/stepform-plan", "arn:aws:iam::222222222222:role/stepform-apply"} {
		if trust := string(production.ResourcePolicy(role)); !strings.Contains(trust, broker) || !strings.Contains(trust, "arn:aws:iam::111111111111:root") {
			t.Errorf("%s trusts %s", role, trust)
		}
		if granted := fmt.Sprintf("%s", tooling.RolePolicies(broker)); !strings.Contains(granted, role) {
			t.Errorf("the broker may not assume %s", role)
		}
	}
}
