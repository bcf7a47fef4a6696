package repoconfig

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/invopop/jsonschema"
)

const source = "github.com/stepform/stepform/internal/config/repoconfig"

var update = flag.Bool("update", false, "rewrite the JSON Schema")

func TestSchemaIsCurrent(t *testing.T) {
	const path = "../../../schema/stepform.schema.json"
	want, err := generateSchema()
	if err == nil && *update {
		err = os.WriteFile(path, want, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is stale: run go generate ./internal/config/repoconfig", path)
	}
}

// The schema is made here, so that no binary links the generator.
func generateSchema() ([]byte, error) {
	r := jsonschema.Reflector{FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, DoNotReference: true, Anonymous: true}
	r.Mapper = func(t reflect.Type) *jsonschema.Schema { return shorthand(&r, t) }
	// The stand-ins in shorthand take the comments of the types that they stand for.
	r.LookupComment = func(t reflect.Type, field string) string {
		name := t.Name()
		if name == "" || field == "" {
			return ""
		}
		return r.CommentMap[source+"."+strings.ToUpper(name[:1])+name[1:]+"."+field]
	}
	if err := r.AddGoComments(source, "."); err != nil {
		return nil, fmt.Errorf("reading comments: %w", err)
	}
	schema := r.Reflect(new(Config))
	schema.Title, schema.Description = FileName, "How Stepform finds and runs a repository's stacks."
	schema.PatternProperties = map[string]*jsonschema.Schema{"^x-": jsonschema.TrueSchema}
	describe(schema)
	data, err := json.MarshalIndent(schema, "", "  ")
	return append(data, '\n'), err
}

// shorthand describes the types that have more than one written form. It returns nil for the others.
func shorthand(r *jsonschema.Reflector, t reflect.Type) *jsonschema.Schema {
	// The defined types have the fields of the originals, and do not lead back here.
	type (
		step       Step
		scriptStep ScriptStep
	)
	of := func(value any) *jsonschema.Schema {
		schema := r.Reflect(value)
		schema.Version, schema.Description = "", ""
		return schema
	}
	either := func(forms ...*jsonschema.Schema) *jsonschema.Schema { return &jsonschema.Schema{AnyOf: forms} }
	text := &jsonschema.Schema{Type: "string"}
	switch t {
	case reflect.TypeFor[time.Duration]():
		return &jsonschema.Schema{Type: "string", Pattern: `^([0-9.]+(d|h|m|s|ms))+$`}
	case reflect.TypeFor[map[string]string]():
		return &jsonschema.Schema{Type: "object", AdditionalProperties: either(text, &jsonschema.Schema{Type: "number"}, &jsonschema.Schema{Type: "boolean"})}
	case reflect.TypeFor[Names]():
		return either(text, of([]string{}))
	case reflect.TypeFor[Scripts]():
		return either(text, of([]Script{}))
	case reflect.TypeFor[Script]():
		return either(text, of(Command{}))
	case reflect.TypeFor[ScriptStep]():
		return either(text, of(scriptStep{}))
	case reflect.TypeFor[Step]():
		long, bare := of(step{}), []any{"plan", "destroy_plan", "approval", "apply"}
		long.MinProperties, long.MaxProperties = new(uint64(1)), new(uint64(1))
		for _, name := range bare {
			settings := long.Properties.Value(name.(string))
			settings.Type, settings.AnyOf = "", []*jsonschema.Schema{{Type: "object"}, {Type: "null"}}
		}
		return either(&jsonschema.Schema{Enum: bare}, long)
	}
	return nil
}

// describe rewrites comments, which start with a Go name where users know the key.
func describe(schema *jsonschema.Schema) {
	for key, property := range schema.Properties.FromOldest() {
		if _, rest, found := strings.Cut(property.Description, " "); found {
			property.Description = key + " " + rest
		}
		describe(property)
	}
	for _, inner := range append([]*jsonschema.Schema{schema.Items, schema.AdditionalProperties}, schema.AnyOf...) {
		if inner != nil {
			inner.Description = ""
			describe(inner)
		}
	}
}
