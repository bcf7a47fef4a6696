package asl

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	strict "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/samber/lo"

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
	statesAll        = "States.ALL"
	statesDataLimit  = "States.DataLimitExceeded"
	statesRuntime    = "States.Runtime"
	statesTaskFailed = "States.TaskFailed"
	statesTimeout    = "States.Timeout"

	maxPayload = 256 << 10
	maxCause   = 32 << 10
)

// asError gives err the name otherwise, unless it has one.
func asError(err error, otherwise string) *Error {
	named, _ := errors.AsType[*Error](err)
	if named == nil {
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
func (e *Error) output() json.RawMessage {
	return encode(struct{ Error, Cause *string }{lo.EmptyableToPtr(e.Name), lo.EmptyableToPtr(e.Cause)})
}

type errorNames []string

func (names errorNames) match(e *Error) bool {
	return slices.Contains(names, e.Name) || slices.Contains(names, statesAll) && e.Name != statesRuntime && e.Name != statesDataLimit
}

// check is told whether the names are those of the last rule.
func (names errorNames) check(last bool) error {
	if len(names) == 0 || slices.Contains(names, "") {
		return errors.New("ErrorEquals must list the names of errors")
	}
	for _, name := range names {
		if name == statesAll && (len(names) > 1 || !last) {
			return fmt.Errorf("ErrorEquals may hold %s only alone, in the last rule", statesAll)
		} else if strings.HasPrefix(name, "States.") && name != statesAll && name != statesTimeout {
			return fmt.Errorf("%s is not supported in ErrorEquals", name)
		}
	}
	return nil
}

type catcher struct {
	ErrorEquals errorNames
	ResultPath  resultPath
	Next        string
}

type retrier struct {
	ErrorEquals                                   errorNames
	MaxAttempts, IntervalSeconds, MaxDelaySeconds int
	BackoffRate                                   float64
	JitterStrategy                                string
}

// maxSeconds is the longest delay or timeout.
const maxSeconds = 99999999

// UnmarshalJSONFrom supplies the defaults.
func (r *retrier) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type plain retrier
	*r = retrier{MaxAttempts: 3, IntervalSeconds: 1, MaxDelaySeconds: maxSeconds, BackoffRate: 2, JitterStrategy: "NONE"}
	switch err := strict.UnmarshalDecode(decoder, (*plain)(r)); {
	case err != nil:
		return err
	case r.MaxAttempts < 0 || min(r.IntervalSeconds, r.MaxDelaySeconds) < 1 || r.MaxDelaySeconds > maxSeconds || r.BackoffRate < 1:
		return errors.New("a number is out of its range")
	case r.JitterStrategy != "NONE" && r.JitterStrategy != "FULL":
		return errors.New("JitterStrategy must be NONE or FULL")
	}
	return nil
}

// delay returns the seconds to wait, given how often the retrier has been used.
func (r retrier) delay(used int) float64 {
	delay := min(float64(r.IntervalSeconds)*math.Pow(r.BackoffRate, float64(used)), float64(r.MaxDelaySeconds))
	if r.JitterStrategy == "FULL" {
		return delay * rand.Float64()
	}
	return delay
}
