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
	{"access", "audit", "outbox", "records"},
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
	methods := map[string]int{}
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
		for _, spec := range parsed.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), prefix)
			if ours && (layerOf(imported) > layerOf(name) || layerOf(imported) < 0) {
				t.Errorf("%s may not import %s", file, imported)
			}
		}
		for _, declared := range parsed.Decls {
			if f, ok := declared.(*ast.FuncDecl); ok && f.Recv != nil {
				methods[name+"."+strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*")]++
			}
		}
		return nil
	})
	if err != nil || len(methods) == 0 {
		t.Fatalf("found %d types: %v", len(methods), err)
	}
	for typ, n := range methods {
		if n > maxMethods {
			t.Errorf("%s has %d methods", typ, n)
		}
	}
}
