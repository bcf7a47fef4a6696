package deployment

// Notices holds the keys for email and chat.
type Notices struct{}

// RuleNotices holds a rule's keys for email and chat.
type RuleNotices struct{}

// Notifies reports whether there is any way to tell people of a run.
func (n Notices) Notifies() bool { return false }

// Secrets lists the secrets that email and chat need.
func (n Notices) Secrets() []Secret { return nil }

func (c checker) checkNotices(section) {}
