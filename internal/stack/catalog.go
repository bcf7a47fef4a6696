package stack

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// Moves pairs stacks that have vanished with new ones of this catalog that have
// their state, and returns each old name's new one. It goes by the state's key,
// then by as much of its address as is in Git, and last by its files and variables.
func (c Catalog) Moves(vanished, added []Stack) map[string]string {
	address := func(s Stack) string { return s.State.Address + "@" + s.Workspace }
	users := lo.CountValuesBy(c.Stacks, address)
	byKey := func(s Stack) string { return s.State.Key }
	byAddress := func(s Stack) string {
		// Stacks that share a partial address are told apart by something outside Git.
		if s.State.Address == "" || users[address(s)] > 1 {
			return ""
		}
		return address(s)
	}
	byShape := func(s Stack) string {
		if s.Shape == "" || s.State.Located() {
			return ""
		}
		return signature(s)
	}
	moves, taken := map[string]string{}, map[string]bool{}
	for pass, identity := range []func(Stack) string{byKey, byAddress, byShape} {
		olds, news := map[string][]Stack{}, map[string][]Stack{}
		for _, s := range vanished {
			if moves[s.Name] == "" && (pass == 0 || c.Gone(s.Name, s.Dir)) {
				olds[identity(s)] = append(olds[identity(s)], s)
			}
		}
		for _, s := range added {
			if !taken[s.Name] {
				news[identity(s)] = append(news[identity(s)], s)
			}
		}
		for id, old := range olds {
			if now := news[id]; id != "" && len(old) == 1 && len(now) == 1 && (pass == 0 || !old[0].State.Located() || !now[0].State.Located()) {
				moves[old[0].Name], taken[now[0].Name] = now[0].Name, true
			}
		}
	}
	return moves
}

// signature is equal for stacks that differ in nothing but their location.
func signature(s Stack) string {
	return fmt.Sprintf("%q", []any{s.Shape, s.Content, s.State.Backend, s.BackendConfig, s.State.Address, s.Variables, s.Env, s.Inputs})
}

// Same reports whether two stacks have the same files, variables and var files.
func Same(s, other Stack) bool { return s.Shape != "" && signature(s) == signature(other) }

// Part hashes one of a stack's Parts.
func Part(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }

// Declares reports whether a block, such as module.vpc, is among the stack's Parts.
func (s Stack) Declares(block string) bool { return slices.Contains(s.Parts, Part(block)) }

// Shared counts the Parts that two stacks have in common. It runs for every pair of changed stacks.
func Shared(s, other Stack) (n int) {
	for a, b := s.Parts, other.Parts; len(a) > 0 && len(b) > 0; {
		switch strings.Compare(a[0], b[0]) {
		case 0:
			a, b, n = a[1:], b[1:], n+1
		case -1:
			a = a[1:]
		default:
			b = b[1:]
		}
	}
	return n
}

// Resembles reports whether the stack has at least half of the other's Parts, or all of its files.
func Resembles(s, other Stack) bool {
	return len(other.Parts) > 0 && 2*Shared(s, other) >= len(other.Parts) || other.Shape != "" && s.Shape == other.Shape
}

// Located reports whether the key alone says which state this is, wherever the directory may go.
func (s State) Located() bool { return s.Key != "" && !s.Kept }

// Parked returns the directory, left out of the catalog, whose backend still
// names the state of a deleted stack, or "". Such a stack has moved to where
// Stepform does not look, and is not to be destroyed.
func (c Catalog) Parked(former Stack) string {
	if dir := c.Unlisted[former.State.Address]; dir != "" && !c.hasStacksIn(former.Dir) {
		return dir
	}
	return ""
}

// Doubt says, with advice, why a removed stack must not be destroyed: one of
// the added stacks looks like the same directory, moved without its settings.
func (c Catalog) Doubt(former Stack, added []Stack) string {
	if former.State.Kept || c.hasStacksIn(former.Dir) {
		return ""
	}
	files := func(s Stack) string {
		shape, _, _ := strings.Cut(s.Shape, "@")
		return shape
	}
	for _, s := range added {
		lostWorkspaces := s.State.Address != "" && s.State.Address == former.State.Address && s.Name == s.Dir && former.Name != former.Dir
		lostBackend := s.State.Key == "" && former.State.Key != "" && s.Shape != "" && files(s) == files(former)
		if lostWorkspaces || lostBackend {
			return text.Safe(fmt.Sprintf("it seems to have moved to %s: give that directory its settings in %s, or add it in a later change", s.Dir, ConfigFile))
		}
	}
	return ""
}

func (c Catalog) hasStacksIn(dir string) bool {
	return slices.ContainsFunc(c.Stacks, func(s Stack) bool { return s.Dir == dir })
}

// Graph draws the stacks and their order as "text", "mermaid" or "dot".
// An arrow leads from a stack to one that applies after it.
func (c Catalog) Graph(format string) (string, error) {
	var out strings.Builder
	switch strings.ToLower(format) {
	case "text", "":
		c.writeText(&out)
	case "mermaid":
		c.writeMermaid(&out)
	case "dot":
		c.writeDot(&out)
	default:
		return "", fmt.Errorf("unknown graph format %q: use text, mermaid or dot", format)
	}
	return out.String(), nil
}

// writeText lists every stack below those that it waits for.
func (c Catalog) writeText(out *strings.Builder) {
	pending := lo.KeyBy(c.Stacks, func(s Stack) string { return s.Name })
	var write func(name string)
	write = func(name string) {
		s, ok := pending[name]
		if !ok {
			return
		}
		delete(pending, name)
		for _, up := range s.After {
			write(up)
		}
		fmt.Fprintln(out, text.Safe(name))
		for _, up := range s.After {
			fmt.Fprintln(out, "  after", text.Safe(up))
		}
	}
	for _, s := range c.Stacks {
		write(s.Name)
	}
}

func (c Catalog) writeMermaid(out *strings.Builder) {
	fmt.Fprintln(out, "flowchart LR")
	ids := map[string]int{}
	for i, s := range c.Stacks {
		ids[s.Name] = i
		var label strings.Builder
		for _, r := range text.Safe(s.Name) {
			if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("/-. ", r) {
				label.WriteRune(r)
			} else {
				fmt.Fprintf(&label, "#%d;", r)
			}
		}
		fmt.Fprintf(out, "  s%d[\"%s\"]\n", i, label.String())
	}
	for i, s := range c.Stacks {
		for _, up := range s.After {
			if from, ok := ids[up]; ok {
				fmt.Fprintf(out, "  s%d --> s%d\n", from, i)
			}
		}
	}
}

func (c Catalog) writeDot(out *strings.Builder) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	id := func(name string) string { return `"` + escape.Replace(text.Safe(name)) + `"` }
	fmt.Fprintln(out, "digraph stacks {\n  rankdir=LR;\n  node [shape=box];")
	for _, s := range c.Stacks {
		fmt.Fprintf(out, "  %s;\n", id(s.Name))
		for _, up := range s.After {
			fmt.Fprintf(out, "  %s -> %s;\n", id(up), id(s.Name))
		}
	}
	fmt.Fprintln(out, "}")
}
