package plantext_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/testkit"
)

// maker writes values out of tokens, which can be recognised in any diff.
type maker struct {
	*rand.Rand
	made int
}

var token = regexp.MustCompile(`t\d+x`)

func (m *maker) token() string {
	m.made++
	return fmt.Sprintf("t%dx", m.IntN(1000)*100_000+m.made)
}

// versions returns about n items, and the same after some have been removed, added or edited.
func (m *maker) versions(n int, item func() [2]string) (both [2][]string) {
	odds := 3 + m.IntN(20)
	for range n {
		switch it := item(); m.IntN(odds) {
		case 0:
			both[0] = append(both[0], it[0])
		case 1:
			both[1] = append(both[1], it[1])
		case 2:
			both[0], both[1] = append(both[0], it[0]), append(both[1], it[1])
		default:
			both[0], both[1] = append(both[0], it[0]), append(both[1], it[0])
		}
	}
	return both
}

func format(layout string, both [2]string) [2]string {
	return [2]string{fmt.Sprintf(layout, both[0]), fmt.Sprintf(layout, both[1])}
}

func (m *maker) collection(layout, separator string, n int, item func() [2]string) [2]string {
	both := m.versions(n, item)
	return format(layout, [2]string{strings.Join(both[0], separator), strings.Join(both[1], separator)})
}

func (m *maker) word() [2]string { return format(`"%s"`, [2]string{m.token(), m.token()}) }

func (m *maker) object(n int, value func() [2]string) [2]string {
	return m.collection("{%s}", ", ", n, func() [2]string {
		if m.IntN(8) == 0 {
			key := m.token() + " = null"
			return [2]string{key, key}
		}
		m.made++
		return format(fmt.Sprint("k", m.made)+" = %s", value())
	})
}

func (m *maker) value(kind int) [2]string {
	list := func(n int) [2]string { return m.collection("[%s]", ", ", n, m.word) }
	rule := func() [2]string { return format(`{name = "`+m.token()+`", from = %s}`, list(3)) }
	switch kind % 7 {
	case 0:
		return format("toset(%s)", list(2+m.IntN(200)))
	case 1:
		return list(2 + m.IntN(200))
	case 2:
		return m.object(600, m.word)
	case 3:
		return m.object(6, func() [2]string { return m.object(4, func() [2]string { return list(4) }) })
	case 4:
		return format("jsonencode(%s)", m.object(10, func() [2]string { return list(4) }))
	case 5:
		return m.collection("[%s]", ", ", 8, rule)
	}
	// Lines repeat, as they do in any text.
	common := []string{m.token(), m.token(), m.token()}
	return m.collection("<<EOT\nfirst\nsecond\n%s\nEOT", "\n", 800, func() [2]string {
		if m.IntN(3) == 0 {
			return [2]string{common[m.IntN(3)], common[m.IntN(3)]}
		}
		return format("setting = %s", m.word())
	})
}

// marked counts, in the engine's diff or in ours, how often each token is removed and added.
func marked(diff string) (removed, added map[string]int) {
	removed, added = map[string]int{}, map[string]int{}
	count := func(in map[string]int, text string) {
		for _, found := range token.FindAllString(text, -1) {
			in[found]++
		}
	}
	for line := range strings.Lines(diff) {
		switch sign, rest, _ := strings.Cut(strings.TrimSpace(line), " "); sign {
		case "-":
			count(removed, rest)
		case "+":
			count(added, rest)
		case "~":
			before, after, _ := strings.Cut(rest, " -> ")
			count(removed, before)
			count(added, after)
		}
	}
	return removed, added
}

// The engine may mark more than it must, as when it compares two lists place by place.
// So the two diffs must come to the same, and ours may be no longer.
func TestTheDiffAgreesWithTheEngines(t *testing.T) {
	const seeds = 21
	var configs [2]string
	for seed := range seeds {
		m := &maker{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
		values := format(fmt.Sprintf("resource \"terraform_data\" \"seed_%d\" {\n", seed)+"triggers_replace = %s\n}\n", m.value(seed))
		if seed%7 == 0 {
			// A provider's schema makes these blocks a set.
			blocks := m.collection("%s", "\n", 12, func() [2]string { return format("source {\nfilename = \""+m.token()+"\"\ncontent = %s\n}", m.word()) })
			for i := range values {
				values[i] += fmt.Sprintf("resource \"archive_file\" \"seed_%d\" {\ntype = \"zip\"\noutput_path = \"%[1]d.zip\"\n%s\n}\n", seed, blocks[i])
			}
		}
		configs[0], configs[1] = configs[0]+values[0], configs[1]+values[1]
	}
	for name, program := range testkit.Engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := testkit.NewModule(t, testkit.Program(t, program), testkit.ProviderMirror(t))
			m.Write(configs[0])
			m.Run("init")
			m.Run("apply", "-auto-approve")
			m.Write(configs[1])
			theirs := map[string]string{}
			for _, block := range strings.Split(string(m.Run("plan", "-no-color", "-out=plan")), "\n  # ")[1:] {
				theirs[strings.Fields(block)[0]] = block
			}
			summary, err := plan.Read(m.Run("show", "-json", "plan"), nil)
			if err != nil || len(summary.Resources) != len(theirs) || len(theirs) < seeds-3 {
				t.Fatalf("we list %d resources, and the engine %d: %v", len(summary.Resources), len(theirs), err)
			}
			for _, r := range summary.Resources {
				compare(t, r, theirs[r.Address])
			}
		})
	}
}

func compare(t *testing.T, r plan.Resource, theirs string) {
	t.Helper()
	// It goes through JSON, as a stored plan does.
	var s plan.Summary
	var ours strings.Builder
	if err := json.Unmarshal(lo.Must(json.Marshal(plan.Summary{Resources: []plan.Resource{r}})), &s); err != nil || plantext.Write(&ours, s, false) != nil {
		t.Fatal(err)
	}
	removed, added := marked(ours.String())
	theyRemoved, theyAdded := marked(theirs)
	for _, word := range lo.UniqKeys(removed, added, theyRemoved, theyAdded) {
		if added[word]-removed[word] != theyAdded[word]-theyRemoved[word] {
			t.Fatalf("%s: %s is -%d +%d, and for the engine -%d +%d\n%.3000s\n%.3000s", r.Address, word, removed[word], added[word], theyRemoved[word], theyAdded[word], &ours, theirs)
		}
	}
	if we, they := lo.Sum(lo.Values(removed)), lo.Sum(lo.Values(theyRemoved)); we > they {
		t.Errorf("%s: we remove %d values, and the engine %d\n%.3000s\n%.3000s", r.Address, we, they, &ours, theirs)
	}
	for _, word := range lo.Slice(slices.Sorted(maps.Keys(added)), 0, 3) {
		var found strings.Builder
		if err := plantext.WriteFound(&found, s, plantext.ParseQuery(word), false); err != nil {
			t.Fatal(err)
		}
		if _, shown := marked(found.String()); shown[word] != added[word] {
			t.Errorf("%s: a search for %s shows\n%.3000s", r.Address, word, &found)
		}
	}
}
