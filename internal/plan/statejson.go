package plan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
)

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
		Root boundModule `json:"root_module"`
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

type boundModule struct {
	Resources []struct {
		Address  string `json:"address"`
		Provider string `json:"provider_config_key"`
	} `json:"resources"`
	Calls map[string]struct {
		Module boundModule `json:"module"`
	} `json:"module_calls"`
}

// providerKeys notes the provider configuration of each resource block.
func (m boundModule) providerKeys(prefix string, keys map[string]string) map[string]string {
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
