package api

import (
	"bytes"
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/invopop/jsonschema"

	"github.com/stepform/stepform/internal/plan"
)

var update = flag.Bool("update", false, "rewrite openapi.json")

type (
	schema = jsonschema.Schema
	node   = map[string]any
)

// objectBodies says what the routes that send a stored object send.
var objectBodies = map[string]reflect.Type{
	"/runs/{run}/plan":          reflect.TypeFor[plan.Summary](),
	"/runs/{run}/errored-state": reflect.TypeFor[StateFile](),
	"/state":                    reflect.TypeFor[StateFile](),
}

type StateFile struct{}

var parameters = map[string]*schema{
	"module":         {Type: "string", Description: "A module's NAMESPACE/NAME/SYSTEM."},
	"module_version": {Type: "string", Description: "A version of the module. The latest is the default."},
	"run":            {Type: "string", Description: "A run's id."},
	"repository":     {Type: "string", Description: "A repository's name. A deployment that has only one needs none."},
	"stack":          {Type: "string", Description: "A stack's path, with @workspace if it has one."},
	"digest":         {Type: "string", Description: "Refuse to return any plan but this one."},
	"q":              {Type: "string", Description: "Keep what has each of these words or quoted phrases in its address or values. In the audit trail, keep the events that have all of these words."},
	"action":         {Type: "string", Description: "Keep the entries that have this action."},
	"page":           {Type: "integer", Minimum: "0", Description: "The page, counted from 1."},
	"cursor":         {Type: "string", Description: "The cursor of the previous page."},
	"before":         {Type: "string", Description: "The next of the previous page."},
	"commit":         {Type: "string", Description: "Keep the events of runs whose commit begins with this."},
	"since":          {Type: "string", Description: "Begin with this day in UTC, or this moment in RFC 3339."},
	"until":          {Type: "string", Description: "End with this day or moment, and include it."},
	"open":           {Type: "boolean", Description: "Keep the runs that have not ended."},
	"all":            {Type: "boolean", Description: "List everyone's."},
	"kind":           {Type: "string", Description: "Keep the runs of this kind."},
	"status":         {Type: "string", Description: "Keep the runs that have this status. running keeps all that have not ended, and frozen those that wait only for a freeze."},
	"only":           {Type: "string", Description: "Keep the stacks that have this label."},
	"pattern":        {Type: "string", Description: "A freeze's pattern. Every stack is the default."},
	"by":             {Type: "string", Description: "Whose freeze is meant, where several people have frozen the pattern."},
	"limit":          {Type: "integer", Minimum: "0", Description: "The most items in a page. 0 is the default, and a large value is lowered."},
	"version":        {Type: "integer", Minimum: "0", Description: "A version from the state's history. 0 is the current one."},
}

var refusals = map[int]string{
	http.StatusBadRequest:          "The request is malformed.",
	http.StatusUnauthorized:        "The token is missing, expired or nobody's.",
	http.StatusForbidden:           "The caller may not do this.",
	http.StatusNotFound:            "There is no such repository, run, stack or file.",
	http.StatusConflict:            "It cannot be done now.",
	http.StatusInternalServerError: "The server failed.",
}

// generator collects the schemas that the routes refer to.
type generator struct {
	t         *testing.T
	reflector jsonschema.Reflector
	types     map[string]reflect.Type
	schemas   jsonschema.Definitions
	commented map[string]bool
}

var ownPath = reflect.TypeFor[Error]().PkgPath()

// dirOf returns the directory of a type's package, or "" for another module's.
func dirOf(t reflect.Type) string {
	if rest, ok := strings.CutPrefix(t.PkgPath(), path.Dir(ownPath)+"/"); ok {
		return path.Join("..", rest)
	}
	return ""
}

// name puts a type's package before its name, unless that is this package.
func (g *generator) name(t reflect.Type) string {
	name, dir := t.Name(), dirOf(t)
	if dir == "" || t.Kind() != reflect.Struct {
		return name
	}
	if !g.commented[dir] {
		g.commented[dir] = true
		if err := g.reflector.AddGoComments(ownPath, dir, jsonschema.WithFullComment()); err != nil {
			g.t.Fatal(err)
		}
	}
	if prefix := title(path.Base(dir)); t.PkgPath() != ownPath && !strings.HasPrefix(name, prefix) {
		name = prefix + name
	}
	if other, taken := g.types[name]; taken && other != t {
		g.t.Fatalf("%v and %v would both be the schema %s", t, other, name)
	}
	g.types[name] = t
	return name
}

func title(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

// constants reads the values of a package's string constants from its source,
// so that a new status cannot be left out.
func (g *generator) constants(dir string, keep func(*ast.ValueSpec) bool) (values []any) {
	names, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			g.t.Fatal(err)
		}
		ast.Inspect(file, func(n ast.Node) bool {
			if spec, ok := n.(*ast.ValueSpec); ok && len(spec.Values) == 1 && keep(spec) {
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok {
					value, _ := strconv.Unquote(literal.Value)
					values = append(values, value)
				}
			}
			return true
		})
	}
	return values
}

func (g *generator) special(t reflect.Type) *schema {
	if t.Kind() != reflect.String || dirOf(t) == "" {
		return nil
	}
	return &schema{Type: "string", Enum: g.constants(dirOf(t), func(spec *ast.ValueSpec) bool {
		of, ok := spec.Type.(*ast.Ident)
		return ok && of.Name == t.Name()
	})}
}

func (g *generator) content(t reflect.Type) node {
	root := g.reflector.ReflectFromType(t)
	for name, definition := range root.Definitions {
		g.schemas[name] = definition
	}
	root.Version, root.Definitions = "", nil
	return node{"application/json": node{"schema": root}}
}

// matchEncoding makes the schemas say what encoding/json does with omitzero and nil pointers.
func (g *generator) matchEncoding() {
	for name, t := range g.types {
		s := g.schemas[name]
		if s == nil {
			continue
		}
		s.Required = nil
		for _, field := range reflect.VisibleFields(t) {
			key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			property, listed := s.Properties.Get(key)
			if !listed || strings.Contains(options, "omit") {
				continue
			}
			s.Required = append(s.Required, key)
			if field.Type.Kind() == reflect.Pointer {
				s.Properties.Set(key, &schema{OneOf: []*schema{property, {Type: "null"}}})
			}
		}
	}
}

var (
	placeholder = regexp.MustCompile(`\{(\w+)\}`)
	word        = regexp.MustCompile(`[a-z0-9]+`)
)

func (g *generator) parameter(name, in string, required bool) node {
	described, ok := parameters[name]
	if !ok {
		g.t.Fatalf("describe the parameter %q in openapi_test.go", name)
	}
	s := *described
	s.Description = ""
	return node{"name": name, "in": in, "required": required, "description": described.Description, "schema": &s}
}

func (g *generator) operation(r route) node {
	id := strings.ToLower(r.method)
	for _, part := range word.FindAllString(strings.ReplaceAll(r.path, "/runs/{run}", "/run"), -1) {
		id += title(part)
	}
	responses := node{}
	operation := node{"operationId": id, "summary": r.summary, "responses": responses}
	var list []node
	for _, match := range placeholder.FindAllStringSubmatch(r.path, -1) {
		list = append(list, g.parameter(match[1], "path", true))
	}
	for _, name := range r.query {
		list = append(list, g.parameter(name, "query", name == "stack" && (r.out == reflect.TypeFor[object]() || r.out == reflect.TypeFor[PlanPage]() || strings.HasPrefix(r.path, "/state"))))
	}
	if list != nil {
		operation["parameters"] = list
	}
	if r.in != reflect.TypeFor[none]() {
		operation["requestBody"] = node{"description": "An unknown field is refused.", "content": g.content(r.in)}
	}
	out := r.out
	if out == reflect.TypeFor[object]() {
		if out = objectBodies[r.path]; out == nil {
			g.t.Fatalf("say what %s sends in objectBodies, in openapi_test.go", r.path)
		}
		responses["303"] = node{"$ref": "#/components/responses/SeeOther"}
	}
	responses["200"] = node{"description": "Done.", "content": g.content(out)}
	for status := range refusals {
		responses[strconv.Itoa(status)] = node{"$ref": "#/components/responses/" + responseName(status)}
	}
	return operation
}

func responseName(status int) string { return strings.ReplaceAll(http.StatusText(status), " ", "") }

func generateOpenAPI(t *testing.T) []byte {
	g := &generator{t: t, types: map[string]reflect.Type{}, schemas: jsonschema.Definitions{}, commented: map[string]bool{}}
	// A later version may add fields, so no schema forbids them.
	g.reflector = jsonschema.Reflector{Anonymous: true, AllowAdditionalProperties: true, Namer: g.name, Mapper: g.special}
	paths := map[string]node{}
	for _, r := range routes() {
		if paths[Prefix+r.path] == nil {
			paths[Prefix+r.path] = node{}
		}
		paths[Prefix+r.path][strings.ToLower(r.method)] = g.operation(r)
	}
	for route, about := range map[string][2]string{
		"/healthz": {"getHealth", "Say that the server is up"}, Prefix + "/openapi.json": {"getOpenAPI", "Read this document"},
	} {
		paths[route] = node{"get": node{"operationId": about[0], "summary": about[1], "security": []node{}, "responses": node{
			"200": node{"description": "Done.", "content": node{"application/json": node{"schema": &schema{Type: "object"}}}},
		}}}
	}
	responses := node{"SeeOther": node{
		"description": "The file has 4 MiB or more. GET it from Location, without the token. A relative link is on the API's host.",
		"headers":     node{"Location": node{"required": true, "schema": &schema{Type: "string", Format: "uri-reference"}}},
	}}
	for status, description := range refusals {
		responses[responseName(status)] = node{"description": description, "content": g.content(reflect.TypeFor[Error]())}
	}
	g.matchEncoding()
	// The released document does not require it, and clients are generated from that.
	published := g.schemas["RegistryPublished"]
	published.Required = slices.DeleteFunc(published.Required, func(key string) bool { return key == "version" })
	g.schemas["StateFile"] = &schema{Type: "object", Description: "A state file as Terraform or OpenTofu wrote it, with its secrets in clear."}
	g.schemas["Check"].Properties.Value("status").Enum = g.constants(".", func(spec *ast.ValueSpec) bool { return strings.HasPrefix(spec.Names[0].Name, "Check") })

	raw, err := json.MarshalIndent(node{
		"openapi":  "3.1.0",
		"info":     node{"title": "Stepform", "version": path.Base(Prefix), "license": node{"name": "Apache-2.0", "identifier": "Apache-2.0"}},
		"security": []node{{"bearer": []string{}}},
		"paths":    paths,
		"components": node{
			"schemas": g.schemas, "responses": responses,
			"securitySchemes": node{"bearer": node{
				"type": "http", "scheme": "bearer",
				"description": "A token from `stepform token`, or the proof of an IAM identity that the command line makes.",
			}},
		},
	}, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return append(bytes.ReplaceAll(raw, []byte(`"#/$defs/`), []byte(`"#/components/schemas/`)), '\n')
}

func TestOpenAPIIsCurrent(t *testing.T) {
	want := generateOpenAPI(t)
	document, err := openapi3.NewLoader().LoadFromData(want)
	if err == nil {
		err = document.Validate(t.Context())
	}
	if err != nil {
		t.Fatalf("the generated document is not valid OpenAPI: %v", err)
	}
	if *update {
		if err := os.WriteFile("openapi.json", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(openAPI, want) {
		t.Error("openapi.json is stale: run go generate ./internal/api")
	}
}

func TestAPublishedVersionRequiresWhatItsReleaseDid(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	if err != nil {
		t.Fatal(err)
	}
	got := document.Components.Schemas["RegistryPublished"].Value.Required
	if want := []string{"module", "digest", "published", "actor", "created"}; !slices.Equal(got, want) {
		t.Errorf("it requires %q, not %q", got, want)
	}
}
