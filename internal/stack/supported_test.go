package stack

import "testing"

func TestCheck(t *testing.T) {
	for refused, constraints := range map[bool][]string{
		true:  {"0.13.7", "v0.15.5", "= 0.15", "~> 0.14.0", "~> 0.14", "< 1", "<= 0.15.5", ">= 0.12, < 1.0.0", "1.0.0-beta1"},
		false: {"", "1.0.0", "1.5.7", "~> 1.0", "~> 1.1", "~> 1.0.3", ">= 0.12", "> 1.0.0", "!= 1.0.0", "< 1.0.1", "<= 1.0", ">= 0.13, < 2", "1.10.0-rc1", "latest"},
	} {
		for _, constraint := range constraints {
			if err := CheckConstraint(constraint); (err != nil) != refused {
				t.Errorf("%q: %v", constraint, err)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	for release, want := range map[string][2]bool{
		"0.15.5": {false, false}, "1.0.0": {true, false}, "1.3.7": {true, false}, "1.3.8": {true, true}, "1.10.0-dev": {true, true},
	} {
		if got := [2]bool{ReleaseRuns(release), ReleaseMarks(release)}; got != want {
			t.Errorf("%s runs and marks: %v, want %v", release, got, want)
		}
	}
}
