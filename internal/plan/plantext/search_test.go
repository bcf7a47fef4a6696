package plantext

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
)

func shown(lines []Line) string {
	var all []string
	for _, line := range lines {
		all = append(all, marks[line.Kind]+line.Text)
	}
	return strings.Join(all, "|")
}

func TestLines(t *testing.T) {
	for _, c := range [][3]string{
		{`"a"`, printed("a\nb"), "a|+b"},
		{`"a\n"`, printed("a\nb\n"), "a|+b"},
		{`""`, printed("a\nb\n"), `-""|+a|+b`},
		{printed("a\nb"), printed("a\nb\n"), "a|b|+"},
		{printed("a\n" + plan.Unknown), plan.Unknown, "-a|-" + plan.Unknown + "|+" + plan.Unknown},
		{printed("a\n\tb"), printed("a\n    b"), `a|-"\tb"|+"    b"`},
		{printed("a\nb"), printed("a \nb"), `-"a"|+"a "|b`},
		{printed("a\nb"), printed("a\n  b"), "a|-b|+  b"},
	} {
		if got := shown(values([]plan.Attribute{{Before: c[0], After: c[1]}})[0].Lines); got != c[2] {
			t.Errorf("from %q to %q: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestSearchTakesValuesAsPeopleWriteThem(t *testing.T) {
	e := Entry{Address: `aws_instance.web["eu west"]`, Attributes: []plan.Attribute{
		{Path: "dir", After: strconv.Quote(`C:\temp`)},
		{Path: "script", After: printed("cd D:\\new\necho ${HOME}\n")},
		{Path: "tags.Name", After: strconv.Quote("Équipe \"A\"\u00a0b")},
		{Path: "policy.Statement[0].Effect", Before: `"Deny"`, After: `"Allow"`},
		{Path: "ports[1]", After: "443"},
		{Path: "password", After: plan.Sensitive},
	}}
	for query, want := range map[string]bool{
		`C:\temp`: true, `c:\\TEMP`: true, `dir = "C:\\temp"`: true, `"C:\temp"`: true, `D:\new`: true, `"D:\\new"`: true,
		`$${HOME}`: true, `tags["Name"]`: true, "e\u0301quipe": true, "\"A\"\u00a0b": true, `\u00a0`: true, `\"A\"`: true,
		`{"Effect": "Allow",`: true, `"Effect":"Allow"`: true, `"Deny" -> "Allow"`: true, "443,": true,
		`web["eu west"] 443`: true, `"cd D:"`: true, "sensitive": true, "": true,
		`"cd echo"`: false, `C:\tmp`: false, "ports[2]": false, "443 444": false, "=": false,
	} {
		if _, got := ParseQuery(query).Find(e); got != want {
			t.Errorf("%s: found is %t", query, got)
		}
	}
}

func TestSearchNarrowsWhatIsLarge(t *testing.T) {
	var before, after strings.Builder
	for i := range 100 {
		fmt.Fprintf(&before, "key_%d = old\nkept_%[1]d\n", i)
		fmt.Fprintf(&after, "key_%d = new\nkept_%[1]d\n", i)
	}
	long := plan.Attribute{Path: "text", Before: printed(before.String()), After: printed(after.String())}
	found, _ := ParseQuery("key_50 = new").Find(Entry{Attributes: []plan.Attribute{long}})
	const want = "(149 lines that do not match, 100 of them changed)|kept_49|-key_50 = old|+key_50 = new|kept_50|-key_51 = old|(146 lines that do not match, 97 of them changed)"
	if got := shown(found.Values[0].Lines); got != want {
		t.Error(got)
	}
	// A line that stays is unfolded, and the few changes are still shown.
	long.After = printed("first\n" + before.String())
	found, _ = ParseQuery("kept_99").Find(Entry{Attributes: []plan.Attribute{long}})
	if got := shown(found.Values[0].Lines); got != "+first|key_0 = old|kept_0|(195 unchanged lines)|kept_98|key_99 = old|kept_99" {
		t.Error(got)
	}
}
