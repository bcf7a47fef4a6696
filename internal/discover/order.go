package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// edges lists, for each stack by its index, the stacks that apply before it.
type edges [][]int

// order sets each stack's After and Reads.
func (s *snapshot) order() error {
	after := s.declared()
	if cycle := after.cycle(); cycle != nil {
		return fmt.Errorf("%s: depends_on has a cycle: %s", repoconfig.FileName, text.Safe(s.chain(cycle)))
	}
	inferred := s.inferred(after)
	if err := s.connectInputs(after); err != nil {
		return err
	}
	all := edges(lo.ZipBy2(after, inferred, func(a, b []int) []int { return slices.Concat(a, b) }))
	tangled := all.tangled()
	for i, f := range s.found {
		for _, up := range inferred[i] {
			var back []int
			if tangled[i] && tangled[up] {
				back = after.path(up, i, make([]bool, len(after)))
			}
			if back == nil {
				after[i] = append(after[i], up)
			} else {
				s.warn("terraform_remote_state forms a cycle (%s), so %s does not wait for %s: choose the order with depends_on",
					s.chain(append([]int{i}, back...)), f.Name, s.found[up].Name)
			}
		}
		for _, up := range after[i] {
			f.After = append(f.After, s.found[up].Name)
		}
		f.After = sorted(f.After)
	}
	return nil
}

func (s *snapshot) chain(indexes []int) string {
	return strings.Join(lo.Map(indexes, func(i, _ int) string { return s.found[i].Name }), " -> ")
}

// byName indexes the stacks by each way of naming them outright, and lists their names.
func (s *snapshot) byName() (matches map[string][]int, names []string) {
	matches = map[string][]int{}
	for i, f := range s.found {
		names = append(names, f.Name)
		for _, name := range []string{f.Dir, f.Dir + "@" + cmp.Or(f.settings.workspace, stack.DefaultWorkspace)} {
			name = norm.NFC.String(name)
			matches[name] = append(matches[name], i)
		}
	}
	return matches, names
}

// declared resolves depends_on.
func (s *snapshot) declared() edges {
	matches, names := s.byName()
	after, complaints := make(edges, len(s.found)), map[string]string{}
	for i, f := range s.found {
		for _, d := range f.settings.dependsOn {
			ups, known := matches[norm.NFC.String(d.pattern)]
			if !known && isPattern(d.pattern) {
				for up, name := range names {
					if stack.Match(d.pattern, name) {
						ups = append(ups, up)
					}
				}
				matches[norm.NFC.String(d.pattern)] = ups
			}
			if len(ups) == 0 {
				if _, done := complaints[d.pattern]; !done {
					complaints[d.pattern] = cmp.Or(s.whyNot(d.pattern), stack.Suggestion(d.pattern, names))
				}
				err := s.config.Errorf([]any{"stacks", d.entry, "depends_on", d.item}, "depends_on: %q names no stack%s", d.pattern, complaints[d.pattern])
				if isPattern(d.pattern) || stack.ExcludedBy(s.config.Exclude, d.pattern) != "" {
					s.warn("%v", err)
				} else {
					f.fail("%v", err)
				}
			}
			// A pattern, on either side, is not meant to make a stack wait for itself.
			outright := len(ups) == 1 && !isPattern(d.pattern+s.config.Stacks[d.entry].Match) && f.settings.workspace == ""
			for _, up := range ups {
				if up != i || outright {
					after[i] = append(after[i], up)
				}
			}
		}
	}
	return after
}

// inferred matches each terraform_remote_state to the stack that writes that state.
func (s *snapshot) inferred(declared edges) edges {
	writers := map[address][]int{}
	for i, f := range s.found {
		if a := f.address; a.object != "" && !strings.Contains(a.object, hole) {
			loose := address{backend: a.backend, object: a.object}
			placed := address{backend: a.backend, container: a.container, object: a.object}
			if writers[loose] = append(writers[loose], i); placed != loose {
				if strings.Contains(a.container, hole) {
					placed.container = hole
				}
				writers[placed] = append(writers[placed], i)
			}
		}
	}
	after := make(edges, len(s.found))
	for i, f := range s.found {
		for _, r := range f.remotes {
			ups, sure := s.writersOf(r.address, writers)
			if !sure && len(f.settings.dependsOn) == 0 && f.Held == "" {
				s.warn("%s:%d: cannot tell which state this terraform_remote_state reads: if it is a stack's, name that stack in depends_on", r.file, r.line)
			}
			if !sure && (r.backend == kept || r.backend == "local" || r.backend == "" || strings.Contains(r.backend, hole)) {
				// A computed path may lead to the kept state of any stack in depends_on.
				ups = lo.Filter(declared[i], func(up, _ int) bool { return s.found[up].State.LocalPath != "" })
			}
			for _, up := range ups {
				if up == i || slices.Contains(after[i], up) {
					continue
				}
				after[i] = append(after[i], up)
				if writer := s.found[up]; writer.State.Kept {
					f.Reads = append(f.Reads, stack.Read{Stack: writer.Name, Path: writer.State.LocalPath})
				}
			}
		}
		slices.Sort(after[i])
		slices.SortFunc(f.Reads, func(a, b stack.Read) int { return cmp.Compare(a.Stack, b.Stack) })
	}
	return after
}

// writersOf returns the stacks that write a state. It is not sure when the address is too vague to tell.
func (s *snapshot) writersOf(a address, writers map[address][]int) (ups []int, sure bool) {
	if strings.Contains(a.backend+a.object, hole) {
		return nil, false
	}
	if ups = writers[address{backend: a.backend, container: a.container, object: a.object}]; len(ups) > 0 && !strings.Contains(a.container, hole) {
		if same := slices.DeleteFunc(slices.Clone(ups), func(up int) bool { return s.found[up].address.server != a.server }); len(same) > 0 {
			return same, true
		}
		return ups, true
	}
	// A bucket is often given only at run time. The object's name will do, if one stack alone has it.
	if strings.Contains(a.container, hole) {
		ups = slices.DeleteFunc(slices.Clone(writers[address{backend: a.backend, object: a.object}]), func(up int) bool {
			container := s.found[up].address.container
			return !strings.Contains(container, hole) && !fitsHoles(a.container, container)
		})
	} else {
		ups = writers[address{backend: a.backend, container: hole, object: a.object}]
	}
	if len(ups) > 1 {
		return nil, false
	}
	return ups, true
}

// tangled marks the stacks that are on a cycle or wait for one.
func (e edges) tangled() []bool {
	waiting, before := make([]int, len(e)), make(edges, len(e))
	var ready []int
	for i, ups := range e {
		if waiting[i] = len(ups); len(ups) == 0 {
			ready = append(ready, i)
		}
		for _, up := range ups {
			before[up] = append(before[up], i)
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, down := range before[ready[0]] {
			if waiting[down]--; waiting[down] == 0 {
				ready = append(ready, down)
			}
		}
	}
	return lo.Map(waiting, func(upstreams, _ int) bool { return upstreams > 0 })
}

// cycle returns a cycle, with its first stack repeated last, or nil.
func (e edges) cycle() []int {
	tangled := e.tangled()
	var trail []int
	for at := slices.Index(tangled, true); at >= 0; {
		if start := slices.Index(trail, at); start >= 0 {
			return append(trail[start:], at)
		}
		trail = append(trail, at)
		at = e[at][slices.IndexFunc(e[at], func(up int) bool { return tangled[up] })]
	}
	return nil
}

// path returns a chain of stacks from one to another, each waiting for the next, or nil.
func (e edges) path(from, to int, seen []bool) []int {
	if from == to {
		return []int{to}
	}
	seen[from] = true
	for _, up := range e[from] {
		if !seen[up] {
			if rest := e.path(up, to, seen); rest != nil {
				return append([]int{from}, rest...)
			}
		}
	}
	return nil
}
