package access

import (
	"errors"
	"fmt"
)

// Reason says what kind of refusal an operation met.
type Reason int

// The reasons for a refusal.
const (
	Invalid Reason = iota
	Forbidden
	NotFound
	Conflict
)

// Refusal is an error that the caller can put right, and may be shown.
type Refusal struct {
	Reason  Reason
	Message string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal.
func Refuse(reason Reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// IsRefusal reports whether err is a Refusal.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}
