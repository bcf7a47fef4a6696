package adopt

import (
	"io/fs"
	"strings"
	"testing"
)

// FuzzSplit requires of any input that is accepted that no resource is lost and no file leaves the repository.
func FuzzSplit(f *testing.F) {
	f.Add(handWritten["main.tf"], handWritten["terraform.tfstate"], byPrefix)
	f.Add("resource \"a_b\" \"tfer--x\" {\ncount = 1\nv = \"${a_b.tfer--x[0].id}\"\n}\nlocals { a = local.a }",
		oldState(map[string]files{"a_b.tfer--x": {"id": "../1", "tags.%": "1", "tags.a.b": "c", "l.#": "1", "l.0.m": "n"}}),
		"values: {e: {p: [q]}}\nrules: [{tags: {a.b: '{s}|{e}'}, stack: 'x/{s}'}, {follow: true}]")
	f.Fuzz(func(t *testing.T, config, state, rules string) {
		result, err := try(t, files{"main.tf": config, "terraform.tfstate": state, "rules.yaml": rules})
		if err != nil {
			return
		}
		if r := result.Report; len(r.Placed)+len(r.SetAside) != r.Resources {
			t.Errorf("a resource was lost: %+v", r)
		}
		for _, file := range result.Files {
			if !fs.ValidPath(file.Path) {
				t.Errorf("it would write %q", file.Path)
			}
			if _, _, err := parse(file.Path, file.Content); err != nil && strings.HasSuffix(file.Path, ".tf") {
				t.Error(err)
			}
		}
	})
}

func FuzzCSV(f *testing.F) {
	for _, seed := range []string{"a_b.c,1\n", "id\taddress\n1\ta_b.c[0]\n", "# x\n\"a_b.c[\"\"k\"\"]\";\"1;2\"", "a_b.c[\"k\"],1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rows, _ := parseCSV("ids.csv", []byte(text))
		for _, row := range rows {
			if row.id == "" || !strings.Contains(row.address, ".") {
				t.Errorf("accepted %+v", row)
			}
		}
	})
}
