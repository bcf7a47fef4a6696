package mask

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestForms(t *testing.T) {
	const password = `p@ss "w<o>rd"/${x}`
	var set Set
	set.Add(password, "", " \n", "first line\r\nsecond line\r\n}\r\n", `{"user": "me", "key": "inner\nvalue-two"}`, "abab", "bcd")
	set.AddSensitive("listed-value", "on", "5432")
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
		if !strings.Contains(got, Mark) || len(got) > 20 {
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
		var set Set
		set.Add(secrets...)
		set.AddSensitive(word.Draw(t, "sensitive"))
		set.Allow(word.Draw(t, "public"))
		var out strings.Builder
		w := set.Writer(&out, All)
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, min(len(rest), 4)).Draw(t, "size")
			_, _ = w.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		if err := w.Flush(); err != nil || out.String() != set.Replace(text, All, Mark) {
			t.Fatalf("streamed %q, and whole %q", out.String(), set.Replace(text, All, Mark))
		}
		for _, secret := range secrets {
			if secret = strings.TrimSpace(secret); secret != "" && strings.Contains(out.String(), secret) {
				t.Fatalf("%q is in %q", secret, out.String())
			}
		}
	})
}

func TestOnlyAPossibleSecretIsHeldBack(t *testing.T) {
	var set Set
	set.Add("hunter2")
	var out strings.Builder
	w := set.Writer(&out, Long)
	for _, step := range [][2]string{{"one\n", "one\n"}, {"hun", "one\n"}, {"gry hunter", "one\nhungry "}, {"2\n", "one\nhungry ***\n"}} {
		if _, _ = w.Write([]byte(step[0])); out.String() != step[1] {
			t.Errorf("after %q: %q", step[0], out.String())
		}
	}
}

func TestLevelsAndPublicWords(t *testing.T) {
	var set Set
	set.Add("token")
	set.AddSensitive("production", "shared-name", "spelt-out", "abc", "7")
	set.Allow("web-production shared-name")
	set.AllowLonger(`name = "db-production", default = "spelt-out"`)
	for text, want := range map[string][4]string{
		"mytokens":                        {"my***s", "my***s", "my***s", "my***s"},
		"web-production, db-production.":  {},
		"api-production spelt-out":        {1: "api-*** ***", 2: "api-*** ***", 3: "api-*** ***"},
		"shared-name":                     {3: "***"},
		`abc db_abc "a\nabc" abcd`:        {2: `*** db_*** "a\n***" abcd`, 3: `*** db_*** "a\n***" abcd`},
		"pin=7. 10.0.0.7, 17 and us-eu-7": {2: "pin=***. 10.0.0.7, 17 and us-eu-7", 3: "pin=***. 10.0.0.7, 17 and us-eu-7"},
	} {
		for level, want := range want {
			if got := set.Replace(text, Level(level), Mark); got != cmp.Or(want, text) {
				t.Errorf("at level %d, %q became %q", level, text, got)
			}
		}
	}
}

func hashes(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf("%.20x", sha256.Sum256(fmt.Append(nil, i))))
	}
	return all
}

func BenchmarkWriter(b *testing.B) {
	line := []byte(`      + resource "aws_instance" "web" { ami = "ami-0123456789abcdef0", tags = {} }` + "\n")
	for _, n := range []int{4, 400, 4000} {
		b.Run(fmt.Sprint(n, " secrets"), func(b *testing.B) {
			var set Set
			set.AddSensitive(hashes(n)...)
			w := set.Writer(io.Discard, All)
			b.SetBytes(int64(len(line)))
			for b.Loop() {
				_, _ = w.Write(line)
			}
		})
	}
}

func BenchmarkAdd(b *testing.B) {
	for _, n := range []int{400, 4000} {
		secrets := hashes(n)
		b.Run(fmt.Sprint(n, " secrets"), func(b *testing.B) {
			for b.Loop() {
				new(Set).AddSensitive(secrets...)
			}
		})
	}
}
