package stack

import (
	"fmt"
	"strings"

	"github.com/hashicorp/go-version"
)

// The limits below are on releases of Terraform. Every OpenTofu is newer than they are.

// OldestRelease is the first release that promises compatibility. What a job relies on came
// shortly before: the lock file, planned outputs, -replace, and marks that follow a value.
const OldestRelease = "1.0.0"

// FirstMarkingRelease is the first release whose JSON plan marks every sensitive value.
const FirstMarkingRelease = "1.3.8"

// ReleaseRuns reports whether a release is new enough to use.
func ReleaseRuns(release string) bool { return ReleaseSince(release, OldestRelease) }

// ReleaseMarks reports whether a release's JSON plan can be trusted to mark its secrets.
func ReleaseMarks(release string) bool { return ReleaseSince(release, FirstMarkingRelease) }

// ReleaseReadsTokens reports whether a release takes a host's token from TF_TOKEN_.
func ReleaseReadsTokens(release string) bool { return ReleaseSince(release, "1.2.0") }

// ReleaseSince reports whether a release is first or a later one. One that does not parse is taken to be new.
func ReleaseSince(release, first string) bool {
	v, err := version.NewVersion(release)
	return err != nil || v.Core().GreaterThanOrEqual(version.Must(version.NewVersion(first)))
}

// CheckConstraint refuses a constraint, in the syntax of required_version, that allows
// only releases before Oldest. One that does not parse is not its concern.
func CheckConstraint(constraint string) error {
	oldest := version.Must(version.NewVersion(OldestRelease))
	for part := range strings.SplitSeq(constraint, ",") {
		part = strings.TrimSpace(part)
		c, err := version.NewConstraint(part)
		if err != nil || c.Check(oldest) || strings.HasPrefix(part, ">") || strings.HasPrefix(part, "!") {
			continue
		}
		// What is left bounds the version from above, near the one that it names.
		if named, err := version.NewVersion(strings.TrimLeft(part, "<=~> \t")); err == nil && named.LessThanOrEqual(oldest) {
			return fmt.Errorf("%q allows only Terraform before %s, the oldest that Stepform runs: move the stack to a newer release", part, OldestRelease)
		}
	}
	return nil
}
