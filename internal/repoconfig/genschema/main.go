// Command genschema writes the JSON Schema of stepform.yaml to the path that it
// is given. It runs in the directory of package repoconfig, whose comments it reads.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/stepform/stepform/internal/repoconfig"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: genschema FILE")
	}
	data, err := generate()
	if err == nil {
		err = os.WriteFile(os.Args[1], data, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generate() ([]byte, error) {
	r := jsonschema.Reflector{FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, DoNotReference: true, Anonymous: true}
	if err := r.AddGoComments("github.com/stepform/stepform/internal/repoconfig", "."); err != nil {
		return nil, fmt.Errorf("reading comments: %w", err)
	}
	schema := r.Reflect(new(repoconfig.Config))
	schema.Title, schema.Description = repoconfig.FileName, "How Stepform finds and runs a repository's stacks."
	schema.PatternProperties = map[string]*jsonschema.Schema{"^x-": jsonschema.TrueSchema}
	entry := schema.Properties.Value("stacks").Items
	entry.Description = ""
	entry.Properties.Value("backend_config").AdditionalProperties = &jsonschema.Schema{
		AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}, {Type: "boolean"}},
	}
	// A comment starts with its field's Go name, where users know the key.
	for _, object := range []*jsonschema.Schema{schema, entry} {
		for key, property := range object.Properties.FromOldest() {
			_, rest, _ := strings.Cut(property.Description, " ")
			property.Description = key + " " + rest
		}
	}
	data, err := json.MarshalIndent(schema, "", "  ")
	return append(data, '\n'), err
}
