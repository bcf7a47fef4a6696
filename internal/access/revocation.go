package access

import "time"

// Revocation is what has been taken from a person. Unlike their roles it is a
// record, so it holds at once, with no deployment.
type Revocation struct {
	Name string `json:"name"`
	// At ends every session, token and link from before it.
	At         time.Time   `json:"at"`
	Suspension *Suspension `json:"suspension,omitempty"`
}

// Suspension keeps a person out until an admin reinstates them.
type Suspension struct {
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
}

// Refusal is nil unless the person is suspended. It leaves out the reason, which is for admins.
func (r Revocation) Refusal() error {
	if r.Suspension == nil {
		return nil
	}
	return Refuse(Forbidden, "%s is suspended from this deployment, until an admin reinstates them", r.Name)
}
