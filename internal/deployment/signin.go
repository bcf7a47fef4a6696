package deployment

// SignIn holds the keys for the identity provider.
type SignIn struct{}

// HasGroups reports whether the identity provider may put anyone in a team.
func (s SignIn) HasGroups() bool { return false }

// Secrets lists the secrets that signing in needs.
func (s SignIn) Secrets() []Secret { return nil }

func (c checker) checkSignIn(section) {}
