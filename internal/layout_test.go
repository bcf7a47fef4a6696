package internal

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
)

const (
	prefix     = "github.com/stepform/stepform/internal/"
	maxMethods = 50
)

// layers has every package, or its parent. A package imports only from its own layer and those above.
var layers = [][]string{
	{"text", "bounded"},
	{"flow", "stack", "plan", "job", "policy", "approval", "run", "step"},
	{"archive", "process", "git", "config", "discover", "policy/opa"},
	{"awsutil", "store", "asl", "engine", "forge", "issuer"},
	{"runner"},
	{"access", "audit", "identity", "outbox", "records"},
	{"variables", "state", "drift", "retention", "registry"},
	{"steps"},
	{"control"},
	{"view"},
	{"broker", "follow", "report", "notify", "api", "console", "signin", "forge/github/appsetup"},
	{"app"},
	{"migrate"},
	{"cli"},
}

func layerOf(name string) int {
	i := slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, name) })
	if cut := strings.LastIndex(name, "/"); i < 0 && cut > 0 {
		return layerOf(name[:cut])
	}
	return i
}

func TestImportsPointOneWayAndNoTypeDoesTooMuch(t *testing.T) {
	methods, embeds := map[string][]string{}, map[string][]string{}
	err := filepath.WalkDir(".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "testkit") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		name := filepath.Dir(file)
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
		}
		dirs := map[string]string{}
		for _, spec := range parsed.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), prefix)
			dirs[filepath.Base(imported)] = imported
			if ours && (layerOf(imported) > layerOf(name) || layerOf(imported) < 0) {
				t.Errorf("%s may not import %s", file, imported)
			}
		}
		// qualified names a type by the directory of its package.
		qualified := func(expr ast.Expr) string {
			typ := strings.TrimPrefix(types.ExprString(expr), "*")
			if from, base, ok := strings.Cut(typ, "."); ok {
				return dirs[from] + "." + base
			}
			return name + "." + typ
		}
		for node := range ast.Preorder(parsed) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv != nil {
					typ := qualified(node.Recv.List[0].Type)
					methods[typ] = append(methods[typ], node.Name.Name)
				}
			case *ast.TypeSpec:
				if s, ok := node.Type.(*ast.StructType); ok {
					for _, field := range s.Fields.List {
						if typ := qualified(node.Name); field.Names == nil {
							embeds[typ] = append(embeds[typ], qualified(field.Type))
						}
					}
				}
			}
		}
		return nil
	})
	if err != nil || len(methods) == 0 {
		t.Fatalf("found %d types: %v", len(methods), err)
	}
	// Those that a type gets by embedding another of ours count too.
	var methodsOf func(string) []string
	methodsOf = func(typ string) []string {
		all := slices.Clone(methods[typ])
		for _, embedded := range embeds[typ] {
			all = append(all, methodsOf(embedded)...)
		}
		return lo.Uniq(all)
	}
	for _, typ := range lo.UniqKeys(methods, embeds) {
		if n := len(methodsOf(typ)); n > maxMethods {
			t.Errorf("%s has %d methods", typ, n)
		}
	}
}
