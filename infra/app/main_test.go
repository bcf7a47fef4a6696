package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit/cfn"
)

// TestMain becomes the app when a test starts this program again.
func TestMain(m *testing.M) {
	if os.Getenv("CDK_OUTDIR") != "" && os.Getenv("RUN_AS_APP") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// app runs in a directory with one file, and with no credentials.
func app(t *testing.T, file, content string, env ...string) (dir, output string, err error) {
	t.Helper()
	dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self)
	cmd.Dir = dir
	cmd.Env = append([]string{
		"RUN_AS_APP=1", "CDK_OUTDIR=out", "PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"),
		"STEPFORM_BINARIES=" + cfn.StandIns(t), "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION=1", "JSII_SILENCE_WARNING_UNTESTED_NODE_VERSION=1",
	}, env...)
	out, err := cmd.CombinedOutput()
	return dir, string(out), err
}

func TestSynthesizesTheFileNamedByContext(t *testing.T) {
	dir, output, err := app(t, "other.yaml", "\ufeffversion: 1\r\nname: other \r\n", `CDK_CONTEXT_JSON={"config":"other.yaml"}`, "STEPFORM_CONFIG=absent.yaml")
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	template, err := cfn.Load(filepath.Join(dir, "out", "other.template.json"), "111111111111", "eu-west-1")
	if err != nil || template.Outputs["URL"] == "" {
		t.Errorf("the template has no URL: %v", err)
	}
}

func TestAdoptMakesAnEmptyStack(t *testing.T) {
	dir, output, err := app(t, "deployment.yaml", "version: 1\n", `CDK_CONTEXT_JSON={"adopt":"true"}`)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	template, err := cfn.Load(filepath.Join(dir, "out", "stepform.template.json"), "111111111111", "eu-west-1")
	if err != nil || len(template.Resources) != 1 || len(template.OfType("AWS::CloudFormation::WaitConditionHandle")) != 1 {
		t.Errorf("got %+v, %v", template, err)
	}
}

func TestFailsWithTheCauseAndNoStackTrace(t *testing.T) {
	for want, env := range map[string][]string{
		"deployment.yaml:3: previews cannot run on lambda": nil,
		"absent.yaml: no such file":                        {"STEPFORM_CONFIG=absent.yaml"},
		"CDK needs Node.js":                                {"PATH=" + t.TempDir()},
	} {
		_, output, err := app(t, "deployment.yaml", "version: 1\nrunner:\n  preview: lambda\n", env...)
		if err == nil || !strings.Contains(output, want) || strings.Contains(output, "goroutine") {
			t.Errorf("want a failure with %q, got %v\n%s", want, err, output)
		}
	}
}
