package deployment

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/invopop/jsonschema"
)

var update = flag.Bool("update", false, "rewrite the JSON Schema")

// The schema is made here, so that no binary links the generator.
func generateSchema(t *testing.T) []byte {
	type schema = jsonschema.Schema
	platform := func() *schema { return &schema{Type: "string", Enum: []any{CodeBuild, Fargate, Lambda}} }
	scalar := func() *schema {
		return &schema{AnyOf: []*schema{{Type: "string"}, {Type: "number"}, {Type: "boolean"}}}
	}
	r := jsonschema.Reflector{
		FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, ExpandedStruct: true, Anonymous: true,
		Mapper: func(t reflect.Type) *schema {
			switch t {
			case reflect.TypeFor[time.Duration]():
				return &schema{Type: "string", Pattern: `^(\d+(\.\d+)?[dhms])+$`}
			case reflect.TypeFor[Secret]():
				return &schema{Type: "string", Pattern: secretScheme.String() + ".+"}
			case reflect.TypeFor[Platform]():
				return platform()
			}
			return nil
		},
	}
	root := r.Reflect(new(Config))
	root.Title, root.Required = "Stepform's deployment.yaml", []string{"version"}
	root.PatternProperties = map[string]*schema{"^x-": {}}
	root.Properties.Value("version").Const = 1
	root.Properties.Value("name").Pattern = "^" + nameShape.pattern + "$"

	defs := root.Definitions
	for name, required := range map[string][]string{
		"Repository": {"name"}, "Person": {"email"}, "Rule": {"match"}, "Roles": {"plan_role", "apply_role"},
		"VPC": {"id", "subnets"}, "OwnRoles": {"apply_policies"},
	} {
		defs[name].Required = required
	}
	defs["Repository"].Properties.Value("provider").Enum = []any{ProviderGit, ProviderGitHub, ProviderCodeCommit}
	defs["Repository"].Properties.Set("account", &schema{AnyOf: []*schema{{Type: "string"}, {Type: "integer"}}})
	defs["Approval"].Properties.Value("count").Minimum = "1"
	defs["Cloud"].Properties.Set("account", &schema{AnyOf: []*schema{{Type: "string"}, {Type: "integer"}}})
	for _, name := range []string{"Rule", "Roles"} {
		for _, key := range []string{"plan_role", "apply_role"} {
			defs[name].Properties.Value(key).Pattern = "^" + exactRoleShape.pattern + "$"
		}
	}
	for _, name := range []string{"Variable", "Setting"} {
		defs[name].Properties.Set("value", scalar())
		defs[name].OneOf = []*schema{{Required: []string{"value"}}, {Required: []string{"secret"}}}
	}
	defs["Grant"].Required = []string{"match", "teams"}
	defs["Grant"].Properties.Value("teams").AdditionalProperties.Enum = []any{Viewer, Planner, Approver, Admin}
	gates := &schema{Type: "array", Items: defs["Approval"]}
	for name, short := range map[string]*schema{
		"Approval": {AnyOf: []*schema{{Enum: []any{"none", "unless_reviewed"}}, gates}}, "Runners": platform(), "Variable": scalar(), "Setting": scalar(),
	} {
		defs[name] = &schema{OneOf: []*schema{short, defs[name]}}
	}
	data, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return append(data, '\n')
}

func TestSchemaIsCurrent(t *testing.T) {
	const path = "../../../schema/deployment.schema.json"
	want := generateSchema(t)
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is stale: run go generate ./internal/config/deployment", path)
	}
}
