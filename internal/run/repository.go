package run

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
)

// mostEarlier is how many covered heads are remembered.
const mostEarlier = 20

// Repository is the record of how far a repository's deploys have come.
type Repository struct {
	// Order counts the deploys that have been selected, and so gives them their one order.
	Order int64 `json:"order"`
	// Head is the commit that the last of them checked out, and Catalog the key of its Catalog.
	Head    string `json:"head,omitempty"`
	Catalog string `json:"catalog,omitempty"`
	// First is the earliest head on record, by which a copy of the repository is known.
	First string `json:"first,omitempty"`
	// Attempted is true when every fingerprint in that catalog has been attempted.
	Attempted bool `json:"attempted,omitempty"`
	// Covered is the last head of which that was true.
	Covered string `json:"covered,omitempty"`
	// Earlier has the heads that were covered before it, newest first.
	Earlier []string `json:"earlier,omitempty"`
	// Pending is the deploy whose selection is not all written. Whoever finds it finishes that first.
	Pending string `json:"pending,omitempty"`
	// Canceled is a push's deploy that was canceled before it knew its stacks.
	// Until it or a later one covers the head, whatever is new counts as stopped.
	Canceled string `json:"canceled,omitempty"`
}

// Covers reports whether a branch at that commit needs no deploy.
func (r Repository) Covers(head string) bool { return r.Head == head && r.Attempted }

// Landmarks lists commits after which whatever is new must lie, the nearest first. A force push may have removed some.
func (r Repository) Landmarks() []string {
	return lo.Uniq(lo.Compact(slices.Concat([]string{r.Covered}, r.Earlier, []string{r.First})))
}

// Outdates reports whether another deploy was selected during the run's
// checkout, and may have seen a newer head than that did.
func (r Repository) Outdates(deploy Run, head string) bool {
	return !deploy.Local() && r.Order != deploy.Seen && r.Head != head
}

// Record takes in a deploy's selection, whose catalog is stored at that key.
func (r *Repository) Record(deploy Run, s Selection, catalog string) {
	r.Order, r.Pending = s.Order, deploy.ID
	if deploy.Local() && deploy.Origin.Retries != "" {
		// It repeats an earlier commit, and the working copy may be further on.
		return
	}
	r.First = cmp.Or(r.First, r.Head, s.Commit)
	if r.Head, r.Catalog, r.Attempted = s.Commit, catalog, s.Complete; s.Complete && r.Covered != s.Commit {
		r.Covered, r.Earlier = s.Commit, lo.Slice(lo.Compact(append([]string{r.Covered}, r.Earlier...)), 0, mostEarlier)
	}
	// Ids sort by time. An earlier deploy may have checked out before the canceled push.
	if s.Complete && deploy.ID >= r.Canceled {
		r.Canceled = ""
	}
}
