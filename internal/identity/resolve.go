package identity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Resolution has each entry, by its name, in either IDs or Holds.
type Resolution struct {
	Register
	IDs   map[string]string
	Holds map[string]Hold

	entries []Entry
}

// Hold is why an entry has no identity yet.
type Hold struct {
	// Message gives the step that ends it.
	Message string
	// Namesake is the id of the repository that last had the entry's name, unless another entry has that one.
	Namesake string
	// Candidates are the ids of those that it may be.
	Candidates []string
}

// Resolve gives an entry an identity only where there is no doubt of it.
func Resolve(entries []Entry, register Register) Resolution {
	r := Resolution{Register: register, IDs: map[string]string{}, Holds: map[string]Hold{}, entries: entries}
	for _, e := range entries {
		// Any other id may be a slip, and must not cost a repository its states.
		if e.ID != "" && (r.index(e.ID) >= 0 || e.ID == r.unusedID(e)) {
			r.IDs[e.Name] = e.ID
		}
	}
	for _, e := range r.open() {
		if own := r.namesake(e); e.ID == "" && own.Place == e.Place && !r.replaced(e, own) {
			r.IDs[e.Name] = own.ID
		}
	}
	// Each entry that is settled leaves the others fewer to choose from.
	for settled := -1; settled < len(r.IDs); {
		settled = len(r.IDs)
		clear(r.Holds)
		for _, e := range r.open() {
			if id, hold := r.infer(e); id != "" {
				r.IDs[e.Name] = id
			} else {
				hold.Namesake = r.namesake(e).ID
				r.Holds[e.Name] = hold
			}
		}
	}
	return r
}

// Unclaimed lists the repositories that have been deployed, and that no entry is known to be.
func (r Resolution) Unclaimed() []Identity {
	return lo.Filter(r.Known, func(k Identity, _ int) bool { return k.Deployed && !r.Claimed(k.ID) })
}

// Claimed reports whether an entry has the id.
func (r Resolution) Claimed(id string) bool { return lo.Contains(lo.Values(r.IDs), id) }

func (r Resolution) open() []Entry {
	return lo.Filter(r.entries, func(e Entry, _ int) bool { return r.IDs[e.Name] == "" })
}

func (r Resolution) namesake(e Entry) Identity {
	own, _ := lo.Find(r.Known, func(k Identity) bool { return k.Name == e.Name && !r.Claimed(k.ID) })
	return own
}

// replaced reports whether the forge has another repository at k's address.
func (r Resolution) replaced(e Entry, k Identity) bool {
	forge := r.Sight(e).Forge
	return e.Address == k.Address && forge != "" && k.Forge != "" && forge != k.Forge
}

// twins lists the repositories that were where the entry is, or have its forge's id.
func (r Resolution) twins(e Entry) []Identity {
	forge := r.Sight(e).Forge
	twins := lo.Filter(r.Known, func(k Identity, _ int) bool {
		if k.Address == e.Address {
			return !r.Claimed(k.ID) && !r.replaced(e, k)
		}
		// One that is claimed counts, since its entry may now lead to a newcomer.
		return forge != "" && forge == k.Forge
	})
	if same := lo.Filter(twins, func(k Identity, _ int) bool { return k.Branch == e.Branch }); len(same) > 0 {
		return same
	}
	return lo.Filter(twins, func(k Identity, _ int) bool { return k.Branch == "" || e.Branch == "" })
}

// candidates lists the repositories that have the entry's place or its name.
func (r Resolution) candidates(e Entry) []Identity {
	all := lo.UniqBy(append(r.twins(e), r.namesake(e)), idOf)
	return slices.DeleteFunc(all, func(k Identity) bool { return k.ID == "" })
}

func idOf(k Identity) string { return k.ID }

// contested reports whether another entry has a claim to k.
func (r Resolution) contested(e Entry, k Identity) bool {
	return r.Claimed(k.ID) || slices.ContainsFunc(r.open(), func(other Entry) bool {
		return other.Name != e.Name && slices.ContainsFunc(r.candidates(other), func(c Identity) bool { return c.ID == k.ID })
	})
}

func (r Resolution) infer(e Entry) (string, Hold) {
	candidates := r.candidates(e)
	if e.ID != "" || len(candidates) > 1 || len(candidates) == 1 && r.contested(e, candidates[0]) {
		candidates = slices.DeleteFunc(candidates, func(k Identity) bool { return !k.Deployed })
	}
	switch {
	case len(candidates) == 0:
		return r.inferNew(e)
	case len(candidates) > 1:
		return "", r.doubt(e, "its name and its address point to different repositories", candidates...)
	case r.contested(e, candidates[0]):
		return "", r.doubt(e, "another repository in deployment.yaml has a claim to the same records", candidates...)
	case e.ID != "":
		return "", r.doubt(e, fmt.Sprintf("no repository has had the id %s", e.ID), candidates...)
	}
	k, sight := candidates[0], r.Sight(e)
	switch {
	case !k.Deployed:
	case r.replaced(e, k):
		return "", r.doubt(e, "the forge now has another repository at its address", k)
	case k.Name != e.Name, k.Address == e.Address, k.Forge != "" && k.Forge == sight.Forge:
	case k.Address == "" && len(r.entries) == 1 && len(r.Unclaimed()) == 1:
		// Its address was never recorded, and there is no other to take it for.
	case sight.Head == "":
		return "", r.unseen(e)
	case !slices.Contains(sight.Shares, k.ID):
		return "", r.doubt(e, "it has none of the commits that were deployed under its name", append(r.related(e), k)...)
	}
	return k.ID, Hold{}
}

// inferNew is for an entry whose name and place are both new.
func (r Resolution) inferNew(e Entry) (string, Hold) {
	mayHaveMoved := e.OnForge && r.Sight(e).Forge == "" && slices.ContainsFunc(r.Known, func(k Identity) bool { return k.Forge != "" })
	id := cmp.Or(e.ID, e.Name)
	first := r.Find(id)
	switch related := r.related(e); {
	case r.Sight(e).Head == "" && (mayHaveMoved || len(r.Unclaimed()) > 0):
		return "", r.unseen(e)
	case len(related) > 0:
		return "", r.doubt(e, "it shares history with a repository that had another name and address", related...)
	case r.Claimed(id):
		return "", r.doubt(e, "its name is the id of another repository")
	case first.Deployed:
		return "", r.doubt(e, "its name is the id of an earlier repository", first)
	}
	return id, Hold{}
}

func (r Resolution) related(e Entry) []Identity {
	return lo.Filter(r.Unclaimed(), func(k Identity, _ int) bool { return slices.Contains(r.Sight(e).Shares, k.ID) })
}

// unusedID is the id that starts an entry afresh.
func (r Resolution) unusedID(e Entry) string {
	id := e.Name
	for n := 2; ; n++ {
		if !slices.ContainsFunc(r.Known, func(k Identity) bool { return k.ID == id || k.Name == id }) &&
			!slices.ContainsFunc(r.entries, func(other Entry) bool { return other.Name != e.Name && cmp.Or(other.ID, other.Name) == id }) {
			return id
		}
		id = fmt.Sprintf("%s-%d", e.Name, n)
	}
}

func (r Resolution) unseen(e Entry) Hold {
	hold := Hold{Candidates: lo.Map(r.Unclaimed(), func(k Identity, _ int) string { return k.ID })}
	hold.Message = fmt.Sprintf("the repository %s is held until Stepform has read it, to see whether it is one that it knows", e.Name)
	if failure := r.Sight(e).Error; failure != "" {
		hold.Message += ": " + failure
	} else {
		hold.Message += ": try again in a minute"
	}
	return hold
}

func (r Resolution) doubt(e Entry, why string, candidates ...Identity) (hold Hold) {
	var steps []string
	for _, k := range candidates {
		was := "the one that was called " + cmp.Or(k.Name, k.ID)
		if k.Address != "" {
			was += ", at " + k.Address
		}
		steps, hold.Candidates = append(steps, fmt.Sprintf("`id: %s` if it is %s", k.ID, was)), append(hold.Candidates, k.ID)
	}
	steps = append(steps, fmt.Sprintf("`id: %s` to start it with no state and no trust", r.unusedID(e)))
	hold.Message = fmt.Sprintf("the repository %s is held, because %s. In deployment.yaml, give it %s", e.Name, why, strings.Join(steps, "; or "))
	return hold
}
