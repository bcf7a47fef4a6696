package tfstate_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/state/tfstate"
	"github.com/stepform/stepform/internal/testkit"
)

const builtin = `"provider": "provider[\"terraform.io/builtin/terraform\"]"`

// resource is a terraform_data, with an instance for each piece of JSON.
func resource(module, name string, instances ...string) string {
	for i, more := range instances {
		id := fmt.Sprintf("%q", fmt.Sprint(module, name, i))
		instances[i] = strings.TrimSuffix(`{"schema_version": 0, "attributes": {"id": `+id+`, "input": null, "output": null, "triggers_replace": null}, "sensitive_attributes": [], `+more, ", ") + "}"
	}
	if module != "" {
		module = fmt.Sprintf(`"module": %q, `, module)
	}
	return fmt.Sprintf(`{%s"mode": "managed", "type": "terraform_data", "name": %q, %s, "instances": [%s]}`, module, name, builtin, strings.Join(instances, ", "))
}

func state(resources ...string) []byte {
	return fmt.Appendf(nil, `{"version": 4, "terraform_version": "1.5.0", "serial": 7, "lineage": "L", "outputs": {"o": {"value": 12345678901234567890, "type": "number"}}, "resources": [%s]}`,
		strings.Join(resources, ", "))
}

func needs(addresses string) string {
	return `"dependencies": ["` + strings.ReplaceAll(addresses, " ", `", "`) + `"]`
}

var varied = state(
	resource("", "one", `"private": "AQI="`),
	resource("", "counted", `"index_key": 10`, `"index_key": 2, "status": "tainted"`, `"index_key": 0`),
	resource("", "each", `"index_key": "b"`, `"index_key": "a.b [\"é\"] $${x} <\n"`, `"index_key": "0"`),
	resource("", "replaced", `"create_before_destroy": true, `+needs("terraform_data.one"), `"deposed": "00000001", `+needs("terraform_data.one")),
	resource("", "leftover", `"deposed": "00000002"`),
	resource("", "none"),
	resource("", "user", needs("data.terraform_remote_state.up terraform_data.counted")),
	resource("", "outer", needs("module.app.module.db.terraform_data.x terraform_data.each")),
	resource("", "fan", needs("module.many.terraform_data.x")),
	`{"mode": "data", "type": "terraform_remote_state", "name": "up", `+builtin+`, "instances": [{"schema_version": 0, "sensitive_attributes": [],
		"attributes": {"backend": "local", "config": null, "defaults": null, "outputs": null, "workspace": null}}]}`,
	resource("module.app", "x", ""),
	resource("module.app.module.db", "x", ""),
	resource("module.apple", "x", ""),
	resource("module.bare.module.inner", "x", ""),
	resource(`module.many["a"]`, "x", ""),
	resource(`module.many["b"]`, "x", `"index_key": 0`),
	resource(`module.many["b"].module.sub[1]`, "x", ""),
	resource(`module.many["b"].module.sub[1].module.deep`, "x", ""),
)

// commands have their arguments between bars. T is terraform_data.
const commands = `list
list|module.many|T.counted|T.counted[2]|data.terraform_remote_state.up|T.none
list|module.many["b"]|module.bare|module.app
list|module.many.module.sub
list|module.many.T.x
list|T.one|T.missing
list|T.counted[1]
list|module.ap
list|T.each[b]
list|T
show|T.counted[2]
show|module.many["b"].T.x[0]
show|data.terraform_remote_state.up
show|T.replaced
show|T.leftover
show|T.counted
show|module.app
rm|T.counted[2]|T.missing|T.replaced|T.leftover
rm|T.each|module.app|data.terraform_remote_state.up
rm|T.each["a.b [\"é\"] $$${x} <\n"]|T.each[0]|module.many["b"]
rm|module.many
rm|T.missing
rm|T.none
rm|T.one|T.one[
mv|T.one|T.two
mv|T.one|module.new[0].T.counted["k"]
mv|T.one|T.counted[1]
mv|T.one|T.counted
mv|T.one|T.none
mv|T.one|T.one
mv|T.one|T.user
mv|T.one|T.leftover
mv|T.one|module.app
mv|T.one|null_resource.one
mv|T.one|data.T.one
mv|T.one[0]|T.two
mv|T.missing|T.two
mv|T.counted|module.app.T.many
mv|T.counted|T.two[0]
mv|T.counted|T.each
mv|T.counted|T.none
mv|T.counted[2]|T.counted[11]
mv|T.counted[2]|T.counted[0]
mv|T.counted[2]|T.counted[1.5]
mv|T.each["b"]|T.single
mv|T.none|T.nothing
mv|T.replaced|T.new[3]
mv|T.leftover|T.new
mv|data.terraform_remote_state.up|module.app.data.terraform_remote_state.down
mv|data.terraform_remote_state.up|terraform_remote_state.up
mv|module.app|module.new["k"].module.app
mv|module.app|module.bare
mv|module.app|module.apple
mv|module.app|module.app
mv|module.app|T.x
mv|module.app.module.db|module.db
mv|module.apple|module.apple.module.core
mv|module.bare|module.apple
mv|module.many|module.few
mv|module.many["b"]|module.many[0]
mv|module.many["a"].T.x|T.x`

// ours returns what a command prints, and the state that it leaves.
func ours(t *testing.T, args []string) (lines []string, after []byte, err error) {
	file, err := tfstate.Read(varied)
	if err != nil {
		t.Fatal(err)
	}
	switch args[0] {
	case "list":
		lines, err = file.List(args[1:]...)
		return lines, varied, err
	case "show":
		shown, err := file.Show(args[1], tfstate.SchemaMarks{}, nil)
		return []string{fmt.Sprint(shown.Address, shown.Tainted)}, varied, err
	case "rm":
		lines, err = file.Remove(args[1:]...)
	case "mv":
		_, err = file.Move(args[1], args[2])
	}
	return lines, file.Next(), err
}

func theirs(command string, stdout []byte) (lines []string) {
	for line := range strings.Lines(string(stdout)) {
		line = strings.TrimSpace(line)
		if removed, ok := strings.CutPrefix(line, "Removed "); command == "list" || ok {
			lines = append(lines, removed)
		} else if _, heading, ok := strings.Cut(line, "# "); ok && command == "show" {
			address, rest, _ := strings.Cut(heading, ":")
			return []string{fmt.Sprint(address, strings.Contains(rest, "tainted"))}
		}
	}
	return lines
}

// meaning leaves out what an engine rewrites in any state.
func meaning(t *testing.T, raw []byte) (file struct {
	Serial, Lineage, Outputs, Resources any
}) {
	decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(string(raw), `"identity_schema_version": 0,`, "")))
	decoder.UseNumber()
	if err := decoder.Decode(&file); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCommandsDoWhatTheEnginesDo(t *testing.T) {
	for _, program := range testkit.Engines {
		engine := testkit.NewModule(t, testkit.Program(t, program))
		path := filepath.Join(engine.Dir, "terraform.tfstate")
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			for line := range strings.SplitSeq(commands, "\n") {
				args := strings.Split(strings.ReplaceAll(line, "T", "terraform_data"), "|")
				if err := os.WriteFile(path, varied, 0o600); err != nil {
					t.Fatal(err)
				}
				stdout, stderr, refused := engine.Try(append([]string{"state"}, args...)...)
				lines, after, err := ours(t, args)
				if (err == nil) != (refused == nil) {
					t.Errorf("%s: we say %v, and the engine %s%s", line, err, stdout, stderr)
				}
				if err != nil || refused != nil {
					continue
				}
				if diff := cmp.Diff(theirs(args[0], stdout), lines); diff != "" {
					t.Errorf("%s prints, against the engine:\n%s", line, diff)
				}
				want, err := os.ReadFile(path)
				if err != nil {
					t.Fatal(err)
				}
				if diff := cmp.Diff(meaning(t, want), meaning(t, after)); diff != "" {
					t.Errorf("%s leaves, against the engine:\n%s", line, diff)
				}
			}
		})
	}
}
