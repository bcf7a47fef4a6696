package migrate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

type TerrakubeTemplate struct {
	// Source is how messages call it, and Flow is a name that no other of the templates has.
	Source, Flow string
	Data         []byte
}

// ReadTerrakube reads files that each hold a template, or an answer of Terrakube's API with any number.
func ReadTerrakube(names []string) (all []TerrakubeTemplate, err error) {
	taken := map[string]bool{}
	add := func(source, title string, data []byte) {
		name := Unused(flowName(title), "-", func(name string) bool { return taken[name] })
		taken[name] = true
		all = append(all, TerrakubeTemplate{source, name, data})
	}
	for _, name := range names {
		data, err := bounded.ReadFile(name, repoconfig.MaxTemplateSize)
		if err != nil {
			return nil, err
		}
		templates, err := listTemplates(name, data)
		if err != nil {
			return nil, err
		}
		for _, t := range templates {
			add(fmt.Sprintf("%s (%s)", name, t.Attributes.Name), t.Attributes.Name, []byte(t.Attributes.TCL))
		}
		if templates == nil {
			add(name, strings.TrimSuffix(filepath.Base(name), filepath.Ext(name)), data)
		}
	}
	return all, nil
}

// listedTemplate is a template as Terrakube's API gives it.
type listedTemplate struct {
	Attributes struct{ Name, TCL string }
}

// listTemplates reads an answer of the API with one template or several. It returns nil for any other file.
func listTemplates(name string, data []byte) ([]listedTemplate, error) {
	var answer struct{ Data json.RawMessage }
	data = text.Decode(data)
	if err := json.Unmarshal(data, &answer); err != nil || answer.Data == nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && bytes.Contains(data, []byte(`"tcl"`)) {
			return nil, fmt.Errorf("%s:%d: %w", name, 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
		}
		return nil, nil
	}
	if answer.Data[0] == '{' {
		answer.Data = fmt.Appendf(nil, "[%s]", answer.Data)
	}
	var items []listedTemplate
	if err := json.Unmarshal(answer.Data, &items); err != nil || len(items) == 0 {
		return nil, fmt.Errorf(`%s:1: "data" lists no templates`, name)
	}
	return items, nil
}

type TerrakubeOptions struct {
	Name, Match, Commands string
	Skip                  bool
}

// ConvertTerrakube makes a flow of each template.
func ConvertTerrakube(templates []TerrakubeTemplate, o TerrakubeOptions) (result Import, err error) {
	var refused repoconfig.Notes
	for _, t := range templates {
		c, err := repoconfig.ConvertTerrakube(t.Source, t.Data, o.Commands)
		if err != nil {
			return result, err
		}
		name := cmp.Or(o.Name, t.Flow)
		if refused.Include(c.Refused); c.Flow != nil {
			put(&result.Config.Flows, name, c.Flow)
			result.Notes.Include(c.Notes)
		} else {
			result.Notes.Addf(t.Source, "no plan is left of this template, so it gives no flow")
		}
	}
	switch {
	case len(result.Config.Flows) == 0:
		return result, fmt.Errorf("nothing was written, because no flow can be made\n%s", indent(refused))
	case len(refused) > 0 && !o.Skip:
		return result, fmt.Errorf("nothing was written, because of what has no equivalent\n%s\nChange the template, or pass --skip-unsupported to leave these out.", indent(refused)) //nolint:staticcheck // The last line is a sentence.
	case o.Match != "":
		result.Config.Stacks = []repoconfig.Entry{{Match: stack.CleanName(o.Match), Flow: slices.Collect(maps.Keys(result.Config.Flows))[0]}}
	default:
		result.Notes.Addf(repoconfig.FileName, "a template does not say which workspaces run it: name its flow in an entry under stacks, or use `stepform run --flow NAME`")
	}
	result.Notes = append(refused, result.Notes...)
	return result, nil
}

func indent(notes repoconfig.Notes) string {
	return "  " + strings.ReplaceAll(notes.String(), "\n", "\n  ")
}
