package text

import (
	"os/exec"
	"testing"
)

func TestAShellReadsBackOneWord(t *testing.T) {
	for _, text := range []string{"", "envs/prod@eu", "équipe infra", "it's", `$HOME "x" *`, "a\nb", "~", "a\n"} {
		out, err := exec.Command("sh", "-c", `printf '[%s]' `+ShellQuote(text)).Output()
		if err != nil || string(out) != "["+text+"]" {
			t.Errorf("%q came back as %q, %v", text, out, err)
		}
	}
	if got := ShellQuote("envs/prod@eu"); got != "envs/prod@eu" {
		t.Errorf("a plain word became %s", got)
	}
}
