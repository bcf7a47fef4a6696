package migrate

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// naming says, for each backend that can be copied, which setting names a state, what
// follows the stack's path in it, and which setting says where the states are.
var naming = map[string]struct{ setting, suffix, container string }{
	"s3":      {"key", "/terraform.tfstate", "bucket"},
	"gcs":     {"prefix", "", "bucket"},
	"azurerm": {"key", "/terraform.tfstate", "container_name"},
}

// Backend is the one that a repository's stacks mostly use, without the name of any state.
type Backend struct {
	// From is the stack that it was read from. It is empty if no stack's backend can be copied.
	From string
	// Used is true if any stack has a backend, and Shared if all of those have this one.
	Used, Shared bool

	kind string
	text string
}

// FindBackend reads the backend blocks of a catalog's stacks from the working copy at root.
func FindBackend(root string, catalog stack.Catalog) Backend {
	var best Backend
	counts, most, total := map[string]int{}, 0, 0
	for _, s := range catalog.Stacks {
		if s.State.Backend == "" {
			continue
		}
		total++
		text := backendText(filepath.Join(root, s.Dir))
		if text == "" || len(s.BackendConfig)+len(s.BackendFiles) > 0 {
			continue
		}
		if counts[text]++; counts[text] > most {
			best, most = Backend{From: s.Name, kind: s.State.Backend, text: text}, counts[text]
		}
	}
	best.Used, best.Shared = total > 0, total > 0 && most == total
	return best
}

// backendText is the settings of a directory's backend in a usual order, or empty if they cannot be copied.
func backendText(dir string) string {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains([]string{".tf", ".tofu"}, path.Ext(entry.Name())) {
			continue
		}
		content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if content = text.Decode(content); !strings.Contains(string(content), "backend") {
			continue
		}
		file, _ := hclsyntax.ParseConfig(content, entry.Name(), hcl.InitialPos)
		for _, settings := range file.Body.(*hclsyntax.Body).Blocks {
			for _, block := range settings.Body.Blocks {
				if settings.Type == "terraform" && block.Type == "backend" && len(block.Labels) == 1 {
					return copyable(block)
				}
			}
		}
	}
	return ""
}

func copyable(backend *hclsyntax.Block) string {
	names, known := naming[backend.Labels[0]]
	if !known || len(backend.Body.Blocks) > 0 || backend.Body.Attributes[names.container] == nil {
		return ""
	}
	var lines []string
	for name, attribute := range backend.Body.Attributes {
		value, diags := attribute.Expr.Value(nil)
		if diags.HasErrors() {
			return ""
		}
		if name != names.setting {
			lines = append(lines, name+" = "+string(hclwrite.TokensForValue(value).Bytes())+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// Block is a backend block whose state is named for a stack. It is empty if none was found.
func (b Backend) Block(stackPath string) string {
	if b.From == "" {
		return ""
	}
	names := naming[b.kind]
	return fmt.Sprintf("backend %q {\n%s%s = %s\n}\n", b.kind, b.text, names.setting, hclwrite.TokensForValue(cty.StringVal(stackPath+names.suffix)).Bytes())
}
