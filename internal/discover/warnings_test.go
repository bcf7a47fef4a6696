package discover

import "testing"

func TestWhatWouldSilentlyNotRunGivesAWarning(t *testing.T) {
	f := newFixture(t, files{"a/main.tf": s3("a"), "b/main.tf": output("1"), "c/main.tf": output("2")})
	says(t, f.catalog().Warnings, "no backend, where other directories have one: b and 1 more")

	f.commit(files{"stepform.yaml": "version: 1\nexclude: [b, c]\npolicies: [policy]\n"})
	same(t, len(f.catalog().Warnings), 0)
	same(t, f.catalog().Policies, []string{"policy"})
}
