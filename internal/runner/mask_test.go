package runner

import (
	"encoding/base64"
	"flag"
	"io"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestForms(t *testing.T) {
	const password = `p@ss "w<o>rd"/${x}`
	var set masker
	set.Add(password, "", " \n", "first line\r\nsecond line\r\n}\r\n", `{"user": "me", "key": "inner\nvalue-two"}`, "abab", "bcd")
	set.AddJSON([]byte(`{"name": ["listed-value", "on", 5432]}`))
	for text, want := range map[string]string{
		"a " + password + " b":                 "a *** b",
		`"p@ss \"w\u003co\u003erd\"/${x}"`:     `"***"`,
		`"p@ss \"w<o>rd\"/$${x}"`:              `"***"`,
		"?p=" + url.QueryEscape(password):      "?p=***",
		"/" + url.PathEscape(password):         "/***",
		"p@ss\n    \"w<o>rd\"/${x}.":           "***.",
		"  first line\n  second line\n  }\n":   "  ***\n",
		"x: first line\nx: second line\nx: }":  "x: ***\nx: ***\nx: }",
		`key = "inner\nvalue-two" user = "me"`: `key = "***" user = "me"`,
		"-abababcd-":                           "-***-",
		"name listed-value on 5432":            "name *** on 5432",
		" plain\t\ttext \n\n":                  " plain\t\ttext \n\n",
	} {
		if got := set.String(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	for _, user := range []string{"", "a:", "ab:", "abc:"} {
		got := set.String(base64.StdEncoding.EncodeToString([]byte(user + password + "@host")))
		if !strings.Contains(got, hiddenMark) || len(got) > 20 {
			t.Errorf("in base64 after %q: %s", user, got)
		}
	}
}

func TestWritesMayBeSplitAnywhere(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("1")
	}
	word := rapid.StringOfN(rapid.RuneFrom([]rune("ab \né")), 1, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(word, 1, 3).Draw(t, "secrets")
		text := strings.Join(rapid.SliceOf(rapid.OneOf(word, rapid.SampledFrom(secrets))).Draw(t, "text"), "")
		var set masker
		set.Add(secrets...)
		var out strings.Builder
		w := set.Writer(&out)
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, min(len(rest), 4)).Draw(t, "size")
			_, _ = w.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		if err := w.Flush(); err != nil || out.String() != set.String(text) {
			t.Fatalf("streamed %q, and whole %q", out.String(), set.String(text))
		}
		for _, secret := range secrets {
			if secret = strings.TrimSpace(secret); secret != "" && strings.Contains(out.String(), secret) {
				t.Fatalf("%q is in %q", secret, out.String())
			}
		}
	})
}

func TestOnlyAPossibleSecretIsHeldBack(t *testing.T) {
	var set masker
	set.Add("hunter2")
	var out strings.Builder
	w := set.Writer(&out)
	for _, step := range [][2]string{{"one\n", "one\n"}, {"hun", "one\n"}, {"gry hunter", "one\nhungry "}, {"2\n", "one\nhungry ***\n"}} {
		if _, _ = w.Write([]byte(step[0])); out.String() != step[1] {
			t.Errorf("after %q: %q", step[0], out.String())
		}
	}
}

func BenchmarkWriter(b *testing.B) {
	var set masker
	set.Add("a-password-of-some-length", strings.Repeat("session-token/", 80), "another secret")
	line := []byte(`      + resource "aws_instance" "web" { ami = "ami-0123456789abcdef0", tags = {} }` + "\n")
	w := set.Writer(io.Discard)
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		_, _ = w.Write(line)
	}
}
