package plan

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
)

// State is what a state notes about its resources, beside their values. The
// zero value is no state.
type State struct {
	// blocks has the instances of each resource block, by their module and key.
	blocks map[string]map[string]instance
	// perInstance is true when a resource's instances have providers of their own, from for_each.
	perInstance bool
}

// instance is one object of a State.
type instance struct {
	data bool
	// partial is true for one from a JSON plan, which has no create_before_destroy, no marks and no key of a provider.
	partial             bool
	provider            string
	schema              uint64
	dependencies        []string
	createBeforeDestroy bool
	// values and sensitive are kept for a data source only.
	values    json.RawMessage
	sensitive []string
}

func (s *State) add(block, key string, i instance) {
	if s.blocks == nil {
		s.blocks = map[string]map[string]instance{}
	}
	if s.blocks[block] == nil {
		s.blocks[block] = map[string]instance{}
	}
	s.blocks[block][key] = i
}

// Empty reports whether the state has no resource and no data source.
func (s State) Empty() bool { return len(s.blocks) == 0 }

// HasProviderKeys reports whether a provider's for_each is in use, which Bindings cannot see.
func (s State) HasProviderKeys() bool { return s.perInstance }

var anyKey = regexp.MustCompile(`\[(?:"(?:[^"\\]|\\.)*"|\d+)\]`)

// blockAddress names a resource block. It drops the keys of its modules, which can hold secrets.
func blockAddress(module string, mode tfjson.ResourceMode, kind, name string) string {
	address := kind + "." + name
	if mode == tfjson.DataResourceMode {
		address = "data." + address
	}
	if module != "" {
		address = anyKey.ReplaceAllString(module, "") + "." + address
	}
	return address
}

// stateContent is a state file with its instances, which stateFile leaves unread.
type stateContent struct {
	Encryption string            `json:"encryption_version"`
	Outputs    map[string]Output `json:"outputs"`
	Resources  []struct {
		Module    string              `json:"module"`
		Mode      tfjson.ResourceMode `json:"mode"`
		Type      string              `json:"type"`
		Name      string              `json:"name"`
		Provider  string              `json:"provider"`
		Instances []struct {
			Key                 any               `json:"index_key"`
			Deposed             string            `json:"deposed"`
			Provider            string            `json:"provider"`
			Schema              uint64            `json:"schema_version"`
			Values              json.RawMessage   `json:"attributes"`
			Sensitive           []json.RawMessage `json:"sensitive_attributes"`
			Dependencies        []string          `json:"dependencies"`
			CreateBeforeDestroy bool              `json:"create_before_destroy"`
		} `json:"instances"`
	} `json:"resources"`
}

// ReadState reads a state file that is in clear. An empty file is no state.
func ReadState(raw []byte) (State, error) {
	var file stateContent
	var s State
	if len(bytes.TrimSpace(raw)) == 0 {
		return s, nil
	} else if err := decode(raw, &file); err != nil {
		return s, fmt.Errorf("read a state: %w", err)
	} else if file.Encryption != "" {
		return s, ErrEncrypted
	}
	for _, r := range file.Resources {
		for _, object := range r.Instances {
			if object.Deposed != "" || r.Mode != tfjson.ManagedResourceMode && r.Mode != tfjson.DataResourceMode {
				continue
			}
			i := instance{
				data: r.Mode == tfjson.DataResourceMode, provider: cmp.Or(object.Provider, r.Provider), schema: object.Schema,
				dependencies: object.Dependencies, createBeforeDestroy: object.CreateBeforeDestroy,
			}
			if i.data {
				i.values = object.Values
				for _, path := range object.Sensitive {
					var text bytes.Buffer
					_ = json.Compact(&text, path) // It was decoded from JSON.
					i.sensitive = append(i.sensitive, text.String())
				}
				slices.Sort(i.sensitive)
			}
			s.perInstance = s.perInstance || object.Provider != ""
			s.add(blockAddress(r.Module, r.Mode, r.Type, r.Name), fmt.Sprint(r.Module, " ", object.Key), i)
		}
	}
	return s, nil
}

// ErrEncrypted is a state or a saved plan that OpenTofu has encrypted.
var ErrEncrypted = errors.New("it is encrypted")

// SavedStates reads the two states in a saved plan: the one that the engine
// began with, and the one that applying no change would write. The first
// already has the configuration's providers, and their schemas.
func SavedStates(saved []byte) (previous, planned State, err error) {
	first, second, err := savedStateFiles(saved)
	if err == nil {
		previous, err = ReadState(first)
	}
	if err == nil {
		planned, err = ReadState(second)
	}
	return previous, planned, err
}

func savedStateFiles(saved []byte) (previous, refreshed []byte, err error) {
	archive, err := zip.NewReader(bytes.NewReader(saved), int64(len(saved)))
	if errors.Is(err, zip.ErrFormat) {
		return nil, nil, ErrEncrypted
	} else if err != nil {
		return nil, nil, err
	}
	if previous, err = fs.ReadFile(archive, "tfstate-prev"); err == nil {
		refreshed, err = fs.ReadFile(archive, "tfstate")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the saved plan: %w", err)
	}
	return previous, refreshed, nil
}

// shortProvider drops from a provider's address what OpenTofu rewrites whenever
// it reads Terraform's state, and the keys of for_each, which can hold secrets.
func shortProvider(address string, keepKey bool) string {
	address = publicRegistries.Replace(address)
	if head, tail, found := strings.Cut(address, `"]`); found && !keepKey {
		return head + `"]` + anyKey.ReplaceAllString(tail, "[...]")
	}
	return address
}

var publicRegistries = strings.NewReplacer(`["registry.terraform.io/`, `["`, `["registry.opentofu.org/`, `["`)

// stateDocument is the part of a JSON plan that tells what the state will note.
type stateDocument struct {
	Planned struct {
		Root notedModule `json:"root_module"`
	} `json:"planned_values"`
	Prior struct {
		Values struct {
			Root notedModule `json:"root_module"`
		} `json:"values"`
	} `json:"prior_state"`
	Configuration struct {
		Providers map[string]struct {
			Source string `json:"full_name"`
			Alias  string `json:"alias"`
			Module string `json:"module_address"`
		} `json:"provider_config"`
		Root configModule `json:"root_module"`
	} `json:"configuration"`
}

type notedModule struct {
	Address   string `json:"address"`
	Resources []struct {
		Mode      tfjson.ResourceMode `json:"mode"`
		Type      string              `json:"type"`
		Name      string              `json:"name"`
		Key       any                 `json:"index"`
		Schema    uint64              `json:"schema_version"`
		DependsOn []string            `json:"depends_on"`
	} `json:"resources"`
	Children []notedModule `json:"child_modules"`
}

func (m notedModule) each(visit func(block, key string, i instance)) {
	for _, r := range m.Resources {
		if r.Mode == tfjson.ManagedResourceMode || r.Mode == tfjson.DataResourceMode {
			i := instance{data: r.Mode == tfjson.DataResourceMode, partial: true, schema: r.Schema, dependencies: r.DependsOn}
			visit(blockAddress(m.Address, r.Mode, r.Type, r.Name), fmt.Sprint(m.Address, " ", r.Key), i)
		}
	}
	for _, child := range m.Children {
		child.each(visit)
	}
}

// providerKeys notes the provider configuration of each resource block.
func (m configModule) providerKeys(prefix string, keys map[string]string) map[string]string {
	for _, r := range m.Resources {
		keys[prefix+r.Address] = r.Provider
	}
	for name, call := range m.Calls {
		call.Module.providerKeys(prefix+"module."+name+".", keys)
	}
	return keys
}

// PlannedState stands in for that of SavedStates when the saved plan is
// encrypted. The JSON plan does not tell of create_before_destroy.
func PlannedState(planJSON []byte) (State, error) {
	var doc stateDocument
	if err := decode(planJSON, &doc); err != nil {
		return State{}, fmt.Errorf("read the JSON plan: %w", err)
	}
	var s State
	keys := doc.Configuration.Root.providerKeys("", map[string]string{})
	doc.Prior.Values.Root.each(func(block, key string, i instance) {
		// A module's entry may be a configuration of its own, or only stand for its caller's.
		if p, ok := doc.Configuration.Providers[keys[block]]; ok && p.Module == "" {
			i.provider = strings.TrimSuffix(fmt.Sprintf("provider[%q].%s", p.Source, p.Alias), ".")
		}
		s.add(block, key, i)
	})
	return s, nil
}

// Bindings hashes the provider configuration and the schema version of each
// resource block. A saved plan hides a change to those, so the stored state
// must be read, unless it was last written with the same Bindings.
func Bindings(planJSON []byte) (string, error) {
	var doc stateDocument
	if err := decode(planJSON, &doc); err != nil {
		return "", fmt.Errorf("read the JSON plan: %w", err)
	}
	schemas := map[string]uint64{}
	doc.Planned.Root.each(func(block, _ string, i instance) {
		if !i.data {
			schemas[block] = i.schema
		}
	})
	sum, keys := sha256.New(), doc.Configuration.Root.providerKeys("", map[string]string{})
	for _, block := range slices.Sorted(maps.Keys(keys)) {
		fmt.Fprintln(sum, block, keys[block], doc.Configuration.Providers[keys[block]].Source, schemas[block])
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil)), nil
}
