package plan

import (
	"fmt"
	"slices"
)

// Handover has, by the id of a remote object, the addresses at which a plan destroys or imports it.
type Handover struct {
	Destroys, Imports map[string]string
}

// ReadHandover reads a JSON plan. An object can be imported by another id than
// its state has, so each counts under its ARN too.
func ReadHandover(document []byte) (Handover, error) {
	type object struct {
		ID  any `json:"id"`
		ARN any `json:"arn"`
	}
	var plan struct {
		Changes []struct {
			Address string `json:"address"`
			Change  struct {
				Actions   []string `json:"actions"`
				Before    object   `json:"before"`
				Importing *object  `json:"importing"`
			} `json:"change"`
		} `json:"resource_changes"`
	}
	h := Handover{Destroys: map[string]string{}, Imports: map[string]string{}}
	if err := decode(document, &plan); err != nil {
		return h, fmt.Errorf("read the plan: %w", err)
	}
	for _, r := range plan.Changes {
		note := func(in map[string]string, ids ...any) {
			for _, id := range ids {
				if id != nil && id != "" {
					in[fmt.Sprint(id)] = r.Address
				}
			}
		}
		if slices.Contains(r.Change.Actions, "delete") {
			note(h.Destroys, r.Change.Before.ID, r.Change.Before.ARN)
		}
		if r.Change.Importing != nil {
			note(h.Imports, r.Change.Before.ID, r.Change.Before.ARN, r.Change.Importing.ID)
		}
	}
	return h, nil
}
