package cfn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, resources string) (*Template, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "template.json")
	if err := os.WriteFile(path, []byte(`{"Resources": {`+resources+`}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, "111111111111", "eu-west-1")
}

func TestResolvesReferences(t *testing.T) {
	template, err := load(t, `
		"Role": {"Type": "AWS::IAM::Role", "Properties": {"RoleName": {"Fn::Sub": "r-${AWS::Region}"}}},
		"Policy": {"Type": "AWS::IAM::Policy", "Properties": {"Roles": [{"Ref": "Role"}],
			"PolicyDocument": {"Resource": {"Fn::Join": ["", [{"Fn::GetAtt": ["Role", "Arn"]}, "/*"]]}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	got := template.RolePolicies("r-eu-west-1")
	if want := `{"Resource":"arn:aws:iam::111111111111:role/r-eu-west-1/*"}`; len(got) != 1 || string(got[0]) != want {
		t.Errorf("policies = %s, want %s", got, want)
	}
}

func TestRefusesWhatCloudFormationWould(t *testing.T) {
	for want, resources := range map[string]string{
		"cycle: A -> B -> A": `"A": {"DependsOn": "B"}, "B": {"Properties": {"X": {"Ref": "A"}}}`,
		"no resource C":      `"A": {"Properties": {"X": {"Ref": "C"}}}`,
	} {
		if _, err := load(t, resources); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
