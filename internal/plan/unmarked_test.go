package plan

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAReleaseThatMissesMarksShowsNoValue(t *testing.T) {
	for release, hidden := range map[string]bool{"1.0.0": true, "1.3.7": true, "1.3.8": false, "1.10.0": false} {
		document := fmt.Appendf(nil, `{"format_version": "1.1", "terraform_version": %q,
			"resource_changes": [{"address": "db.main", "mode": "managed", "change": {"actions": ["update"],
				"before": {"login": [{"password": "hunter-old"}]}, "after": {"login": [{"password": "hunter-new"}], "tags": {"hunter-key": 1}}, "after_unknown": {"id": true}}}],
			"resource_drift": [{"address": "db.main", "mode": "managed", "change": {"actions": ["update"], "before": {"a": "hunter-was"}, "after": {"a": "hunter-is"}}}],
			"output_changes": {"url": {"actions": ["create"], "after": "hunter-url"}}}`, release)
		summary, err := Read(document, nil)
		censor, censorErr := NewCensor(document, nil)
		if err != nil || censorErr != nil {
			t.Fatal(err, censorErr)
		}
		shown, _ := json.Marshal(summary)
		if strings.Contains(string(shown), "hunter") == hidden || (summary.Hidden != "") != hidden || len(summary.Unusual) > 0 {
			t.Errorf("%s: %s", release, shown)
		}
		if id := summary.Resources[0].Attributes[0]; id != (Attribute{Path: "id", After: Unknown}) {
			t.Errorf("%s: the id is %+v", release, id)
		}
		if message := censor.Mask("db.main HUNTER-NEW"); strings.Contains(message, "HUNTER") == hidden || !strings.Contains(message, "db.main") {
			t.Errorf("%s: the message is %q", release, message)
		}
		if values := SensitiveValues(document); slices.Contains(values, "hunter-old") != hidden || slices.Contains(values, "hunter-url") != hidden {
			t.Errorf("%s: scripts are masked by %q", release, values)
		}
	}
}

// opaque gives every block's password a secret that no search would find.
type opaque struct{}

func (opaque) Planned(string) Origin {
	block := Origin{Keys: map[string]Origin{"password": {Source: Marked, Opaque: true}}}
	return Origin{Keys: map[string]Origin{"password": block.Keys["password"], "login": {Items: &block}}}
}
func (opaque) Stored(string) Origin          { return Origin{} }
func (opaque) Address(address string) string { return address }

func TestAWriteOnlySecretCannotBeSearchedFor(t *testing.T) {
	known := Open([]byte(`{"format_version": "1.2", "terraform_version": "1.11.4", "resource_changes": [
		{"address": "db.plain", "change": {"actions": ["create"], "after": {"password": "hunter2", "login": [{"password": "hunter2", "note": null}]}, "after_sensitive": {"password": true}}},
		{"address": "db.nested", "change": {"actions": ["create"], "after": {"password": "hunter2", "login": [{"password": null}]}}},
		{"address": "db.write_only", "change": {"actions": ["create"], "after": {"password": null, "login": []}}}]}`)).Follow(opaque{}, nil).Known
	if !known["db.plain"] || known["db.write_only"] || known["db.nested"] {
		t.Errorf("the plan is said to hold the secrets of %v", known)
	}
}
