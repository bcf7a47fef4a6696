package asl

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/stepform/stepform/internal/text"
)

// Error is a failure that Retry and Catch know by its name.
type Error struct{ Name, Cause string }

func (e *Error) Error() string {
	if e.Cause == "" {
		return e.Name
	}
	return e.Name + ": " + e.Cause
}

const (
	statesAll              = "States.ALL"
	statesDataLimit        = "States.DataLimitExceeded"
	statesHeartbeatTimeout = "States.HeartbeatTimeout"
	statesRuntime          = "States.Runtime"
	statesTaskFailed       = "States.TaskFailed"
	statesTimeout          = "States.Timeout"

	maxPayload = 256 << 10
	maxCause   = 32 << 10
)

// errHeartbeat is reported as States.Timeout, and answers to both names.
var errHeartbeat = &Error{Name: statesTimeout, Cause: "the task missed its heartbeat"}

// asError gives err the name otherwise, unless it has one.
func asError(err error, otherwise string) *Error {
	var named *Error
	if !errors.As(err, &named) || named == nil {
		named = &Error{Name: otherwise, Cause: fmt.Sprint(err)}
	}
	// A long cause would make the Catch that handles it exceed the payload limit.
	if len(named.Cause) > maxCause {
		return &Error{Name: named.Name, Cause: text.Prefix(named.Cause, maxCause)}
	}
	return named
}

func checkSize(what string, payload []byte) error {
	if len(payload) > maxPayload {
		return &Error{Name: statesDataLimit, Cause: fmt.Sprintf("%s has %d bytes, and the limit is %d", what, len(payload), maxPayload)}
	}
	return nil
}

// output is what a Catch passes on.
func (e *Error) output() *object {
	orNull := func(text string) value {
		if text == "" {
			return nil
		}
		return text
	}
	return newObject(member{"Error", orNull(e.Name)}, member{"Cause", orNull(e.Cause)})
}

type errorNames []string

func (names errorNames) match(e *Error) bool {
	return e.Name != statesRuntime && slices.ContainsFunc(names, func(name string) bool {
		switch name {
		case e.Name:
			return true
		case statesAll:
			return e.Name != statesDataLimit
		case statesTaskFailed:
			return e.Name != statesDataLimit && e.Name != statesTimeout
		}
		return name == statesHeartbeatTimeout && e == errHeartbeat
	})
}

func (f *fields) errorNames(last bool) errorNames {
	var names errorNames
	for _, item := range fieldAs[[]value](f, "ErrorEquals", "an array") {
		name, _ := item.(string)
		names = append(names, name)
	}
	if len(names) == 0 || slices.Contains(names, "") {
		f.refuse("ErrorEquals", "must list the names of errors")
	}
	if slices.Contains(names, statesAll) && (len(names) > 1 || !last) {
		f.refuse("ErrorEquals", "may hold %s only alone, in the last rule", statesAll)
	}
	return names
}

type catcher struct {
	errors     errorNames
	next       string
	resultPath *path
}

type retrier struct {
	errors                   errorNames
	attempts                 int
	interval, rate, maxDelay float64
	jitter                   bool
}

func (f *fields) retrier(last bool) retrier {
	defer f.finish()
	return retrier{
		errors:   f.errorNames(last),
		attempts: int(f.number("MaxAttempts", anyCount, 3)),
		interval: f.number("IntervalSeconds", someDelay, 1),
		rate:     f.number("BackoffRate", anyRate, 2),
		maxDelay: f.number("MaxDelaySeconds", someDelay, someDelay.most),
		jitter:   f.word("JitterStrategy", "NONE", "FULL") == "FULL",
	}
}

// delay returns the seconds to wait, given how often the retrier has been used.
func (r retrier) delay(used int) float64 {
	delay := min(r.interval*math.Pow(r.rate, float64(used)), r.maxDelay)
	if r.jitter {
		return delay * rand.Float64()
	}
	return delay
}
