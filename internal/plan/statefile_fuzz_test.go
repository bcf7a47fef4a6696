package plan

import "testing"

func FuzzOutputsTravelWithoutResources(f *testing.F) {
	const state = `{"version": 4, "serial": 2, "lineage": "l", "outputs": {"a": {"value": "secret", "sensitive": true}},
		"resources": [{"mode": "managed", "type": "terraform_data", "instances": [{"attributes": {"input": {"value": "x"}},
		"sensitive_attributes": [[{"type": "get_attr", "value": "input"}]]}]}]}`
	for _, seed := range []string{state, "\ufeff" + state, `{"version": 3, "serial": 1, "lineage": "l", "modules": [{}]}`, `{"serial": 1, "lineage": "l", "encryption_version": "v0"}`, "\xff\xfe{\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		OpenState(raw).Sensitive()
		header, err := ParseState(raw)
		if StateManages(raw) && (err != nil || StateIsEmpty(raw)) {
			t.Errorf("it manages resources, and is empty or no state: %v", err)
		}
		only, err := OutputsOnly(raw, func(string, bool) bool { return true })
		if err != nil {
			return
		}
		before, _ := StateOutputs(raw)
		after, _ := StateOutputs(only)
		if again, err := ParseState(only); err != nil || again != header || !StateIsEmpty(only) || len(before) != len(after) {
			t.Errorf("its outputs are %s: %v", only, err)
		}
	})
}
