package run

import (
	"slices"

	"github.com/stepform/stepform/internal/job"
)

// Origin is what a forge's event, or a retry, adds to a request. No caller of the API can set it.
type Origin struct {
	// Pull is the pull request that a preview is for.
	Pull *Pull `json:"pull,omitempty"`
	// Pushed is the head that a push's deploy is for.
	Pushed string `json:"pushed,omitempty"`
	// Remediates is true for a deploy that is to put drift right, and asks for no change of code.
	Remediates bool `json:"remediates,omitempty"`
	// Retries is the run that this one tries again, and RetriedSubject the subject of the first try.
	Retries        string `json:"retries,omitempty"`
	RetriedSubject string `json:"retried_subject,omitempty"`
	// Previous is an earlier preview, whose recent plans are kept where nothing has moved.
	Previous string `json:"previous,omitempty"`
	// Replan names stacks that are planned again all the same.
	Replan []string `json:"replan,omitempty"`
	// Askers are the Askers of the run that this one retries.
	Askers []string `json:"askers,omitempty"`
	// Tags are what a Publish run publishes.
	Tags []job.Tag `json:"tags,omitempty"`
}

// Askers lists those who asked for a destroy, a target, a replacement or
// another flow. No commit is behind such a change, so they are its authors.
func (r Run) Askers() []string {
	if !r.Request.Destroy && r.Request.Flow == "" && len(r.Request.Targets)+len(r.Request.Replace) == 0 {
		return nil
	}
	if slices.Contains(r.Origin.Askers, r.Actor) {
		return r.Origin.Askers
	}
	return append(slices.Clone(r.Origin.Askers), r.Actor)
}

// RetryOf returns the origin of a run that retries r.
func RetryOf(r Run) Origin {
	origin := Origin{Askers: r.Askers(), Retries: r.ID, RetriedSubject: r.Subject}
	if r.Origin.Retries != "" {
		origin.RetriedSubject = r.Origin.RetriedSubject
	}
	return origin
}

// Title is the run's subject. A retry goes by what it retries, since it plans a head that may be about something else.
func Title(r Run) string {
	switch {
	case r.Origin.Retries == "" || r.Origin.Pull != nil:
		return r.Subject
	case r.Origin.RetriedSubject == "":
		return "Retry of run " + r.Origin.Retries
	}
	return "Retry of “" + r.Origin.RetriedSubject + "”"
}

// Pull is a pull request at one revision.
type Pull struct {
	Number string `json:"number"`
	Title  string `json:"title,omitempty"`
	URL    string `json:"url,omitempty"`
	Author string `json:"author,omitempty"`
	// Head is the commit to merge, and Ref leads to it.
	Head string `json:"head"`
	Ref  string `json:"ref,omitempty"`
	// Merged is true when Head is a merge already, as a merge queue's commit is.
	// The request's Commit and Base then say what to plan.
	Merged bool `json:"merged,omitempty"`
}

// Change is something that has landed on the branch: a merged pull request or,
// without a number, a direct push.
type Change struct {
	Number string `json:"number,omitempty"`
	Title  string `json:"title,omitempty"`
	URL    string `json:"url,omitempty"`
	// Authors are the forge's accounts, as "github:LOGIN" or an IAM ARN.
	Authors []string `json:"authors,omitempty"`
	// Writers are those of a pull request's own commits, and Mergers those that
	// the forge added in merging it. Only a selection reads them.
	Writers []string `json:"-"`
	Mergers []string `json:"-"`
	// Approved is true when someone else approved its last revision on the
	// forge, and Preview is that revision's run.
	Approved bool   `json:"approved,omitempty"`
	Preview  string `json:"preview,omitempty"`
	// Stacks names what it touched. Nil means that this is not known.
	Stacks []string `json:"stacks,omitzero"`
}

// maxChanges keeps records small.
const maxChanges = 20

// JoinChanges lists each change once, oldest first. Past a limit the oldest
// become one, which keeps their authors.
func JoinChanges(lists ...[]Change) []Change {
	var all []Change
	for _, change := range slices.Concat(lists...) {
		change.Stacks = nil
		if !slices.ContainsFunc(all, func(c Change) bool { return c.Number == change.Number && slices.Equal(c.Authors, change.Authors) }) {
			all = append(all, change)
		}
	}
	if extra := len(all) - maxChanges; extra > 0 {
		return append([]Change{{Authors: Authors(all[:extra+1])}}, all[extra+1:]...)
	}
	return all
}

// Authors lists the accounts behind some changes, sorted.
func Authors(changes []Change) []string {
	var all []string
	for _, change := range changes {
		all = append(all, change.Authors...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// changesOf says what a deploy of the stack would bring: what has landed since
// the last deploy, and what earlier ones left unapplied.
func (s *selector) changesOf(entry *Stack) []Change {
	name, ledger := entry.Name(), s.ledger(entry.Name())
	var pending, landed []Change
	if s.pending(ledger) {
		pending = ledger.Changes
	}
	for _, change := range s.Landed {
		if change.Stacks == nil || slices.Contains(change.Stacks, name) {
			landed = append(landed, change)
		}
	}
	// Nobody owns up to a dependant, so whoever might have moved it counts.
	if len(landed) == 0 && (!entry.Forced || ledger.Attempted != entry.Source.Spec.Fingerprint) {
		landed = s.Landed
	}
	return JoinChanges(pending, landed)
}
