// Package identity tells which repository on record each one in deployment.yaml
// is, whatever has become of its name and its address.
package identity

import (
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
)

// Place is where a repository's code comes from.
type Place struct {
	Address string `json:"address,omitempty"`
	// Branch tells apart two that deploy from one address. It is empty for the default.
	Branch string `json:"branch,omitempty"`
}

// Entry is a repository as deployment.yaml has it.
type Entry struct {
	// ID is empty unless the operator has given one.
	Name, ID string
	Place
	// OnForge is true where a service has an id of its own for it.
	OnForge bool
}

// EntryOf spells an address in one way, whatever its protocol.
func EntryOf(r deployment.Repository) Entry {
	address := git.RemoteKey(r.URL)
	if r.URL == "" {
		address = r.Provider + "/" + r.Name
	}
	return Entry{Name: r.Name, ID: r.ID, Place: Place{address, r.Branch}, OnForge: r.Provider != deployment.ProviderGit}
}

// Identity is a repository as it was last served.
type Identity struct {
	// ID names its records and objects, and the subjects of its tokens.
	ID string `json:"id"`
	// Name is empty once another repository has taken it.
	Name string `json:"name,omitempty"`
	// Place is zero for one from before identities were recorded.
	Place
	// Earlier has its former addresses.
	Earlier []string `json:"earlier,omitempty"`
	// Forge is the forge's own id for it.
	Forge string `json:"forge,omitempty"`
	// Deployed is true once it has something to lose.
	Deployed bool `json:"-"`
}

// Sight is what was found at an entry's address.
type Sight struct {
	Place
	Forge string `json:"forge,omitempty"`
	// Head is its branch's commit, and Shares has the ids of those whose commits it has.
	// Both are empty when only the forge was asked.
	Head   string   `json:"head,omitempty"`
	Shares []string `json:"shares,omitempty"`
	// Error is why it could not be looked at.
	Error string `json:"error,omitempty"`
}

// Register is what a deployment remembers of its repositories.
type Register struct {
	Known []Identity `json:"known,omitempty"`
	// Sights are by name, and last until the entry is recorded.
	Sights map[string]Sight `json:"sights,omitempty"`
}

// Find gives the zero identity for an id that is not known.
func (r Register) Find(id string) Identity {
	if i := r.index(id); i >= 0 {
		return r.Known[i]
	}
	return Identity{}
}

func (r Register) index(id string) int {
	return slices.IndexFunc(r.Known, func(k Identity) bool { return k.ID == id })
}

// Sight is zero unless the entry has been looked at where it now is.
func (r Register) Sight(e Entry) Sight {
	if sight := r.Sights[e.Name]; sight.Place == e.Place {
		return sight
	}
	return Sight{}
}

// Recorded reports whether Record would change nothing.
func (r Register) Recorded(e Entry, id string) bool {
	_, seen := r.Sights[e.Name]
	known := r.Find(id)
	return !seen && known.Name == e.Name && known.Place == e.Place
}

// Record notes that an entry is the repository with that id.
func (r *Register) Record(e Entry, id string) {
	if r.index(id) < 0 {
		r.Known = append(r.Known, Identity{ID: id})
	}
	for i := range r.Known {
		if r.Known[i].Name == e.Name {
			r.Known[i].Name = ""
		}
	}
	k := &r.Known[r.index(id)]
	if k.Address != e.Address && k.Address != "" && !slices.Contains(k.Earlier, k.Address) {
		k.Earlier = append(k.Earlier, k.Address)
	}
	if forge := r.Sight(e).Forge; forge != "" || k.Address != e.Address {
		k.Forge = forge
	}
	k.Name, k.Place = e.Name, e.Place
	delete(r.Sights, e.Name)
}
