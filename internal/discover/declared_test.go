package discover

import "testing"

func TestDeclaredHasTheRootsVariablesThatAPlanHolds(t *testing.T) {
	f := newFixture(t, files{
		"app/main.tf": "\ufeffvariable \"size\" {}\r\n# variable \"remark\" {}\r\nmodule \"m\" { source = \"../m\" }\r\n" +
			"variable \"token\" { ephemeral = true }\nvariable \"was_ephemeral\" { ephemeral = true }\nvariable \"now_ephemeral\" {}\n",
		"app/more.tf.json":  `{"variable": {"zones": {"default": []}, "session": {"ephemeral": true}}}`,
		"app/a_override.tf": "variable \"token\" { default = \"\" }\nvariable \"was_ephemeral\" { ephemeral = false }\nvariable \"now_ephemeral\" { ephemeral = true }\n",
		"m/main.tf":         "variable \"inner\" { default = 1 }\n",
	})
	same(t, must(f.catalog().Find("app")).Declared, "[size was_ephemeral zones]")
}
