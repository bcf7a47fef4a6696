package asl

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	strict "github.com/go-json-experiment/json"
)

// Definition is a state machine that the engine can run.
type Definition struct {
	text    []byte
	hash    string
	startAt string
	// states includes those within a Map, since names are unique throughout.
	states map[string]*state
}

// branch is the top level of a definition, or what a Map does for each item.
type branch struct {
	Comment, StartAt string
	States           map[string]json.RawMessage
}

// supported lists the fields of each type of state, beside Type and Comment.
var supported = map[string][]string{
	"Task":   {"Resource", "Parameters", "TimeoutSecondsPath", "ResultPath", "OutputPath", "Retry", "Catch", "Next", "End"},
	"Choice": {"Choices", "Default"},
	"Pass":   {"Result", "Next", "End"},
	"Wait":   {"Seconds", "Next", "End"},
	"Map":    {"ItemsPath", "ItemSelector", "ItemProcessor", "ToleratedFailureCount", "Label", "ResultPath", "Catch", "Next", "End"},
}

type state struct {
	name          string
	Type, Comment string
	// Next is empty at the end of a branch.
	Next string
	End  bool

	ResultPath resultPath
	OutputPath path
	Retry      []retrier
	Catch      []catcher

	Resource           string
	Parameters         template
	TimeoutSecondsPath *path

	Choices []choice
	Default string

	Result  json.RawMessage
	Seconds *uint32

	ItemsPath     path
	ItemSelector  template
	ItemProcessor struct {
		branch
		ProcessorConfig struct{ Mode, ExecutionType string }
	}
	ToleratedFailureCount uint32
	Label                 string
}

type choice struct {
	Variable     *path
	StringEquals *string
	Next         string
}

const tokenSuffix = ".waitForTaskToken"

func (s *state) waitsForToken() bool { return strings.HasSuffix(s.Resource, tokenSuffix) }

// Load reads a definition. It refuses one that is invalid or uses anything
// that the engine does not support, naming the state and the field.
func Load(text []byte) (*Definition, error) {
	var top branch
	sum := sha256.Sum256(text)
	d := &Definition{text: bytes.Clone(text), hash: hex.EncodeToString(sum[:]), states: map[string]*state{}}
	if err := decodeStrictly(text, &top); err != nil {
		return nil, during("loading the state machine", err)
	} else if err := d.loadBranch(top); err != nil {
		return nil, during("loading the state machine", err)
	}
	d.startAt = top.StartAt
	return d, nil
}

// decodeStrictly refuses a field that is unknown, repeated or in another case.
func decodeStrictly(text []byte, into any) error {
	err := strict.Unmarshal(text, into, strict.RejectUnknownMembers(true))
	fault, ok := errors.AsType[*strict.SemanticError](err)
	if !ok {
		return err
	}
	field := cmp.Or(strings.TrimPrefix(string(fault.JSONPointer), "/"), "it")
	switch {
	case errors.Is(err, strict.ErrUnknownName):
		return fmt.Errorf("%s is not supported", field)
	case fault.Err != nil:
		return fmt.Errorf("%s: %w", field, fault.Err)
	}
	return fmt.Errorf("%s has a value of the wrong type", field)
}

func (d *Definition) loadBranch(b branch) error {
	if b.States[b.StartAt] == nil {
		return fmt.Errorf("StartAt names %q, which is not among its States", b.StartAt)
	}
	for _, name := range slices.Sorted(maps.Keys(b.States)) {
		if err := d.loadState(name, b); err != nil {
			return fmt.Errorf("state %q: %w", name, err)
		}
	}
	unreached, ends := maps.Clone(b.States), false
	for queue := []string{b.StartAt}; len(queue) > 0; queue = queue[1:] {
		if s := d.states[queue[0]]; unreached[s.name] != nil {
			delete(unreached, s.name)
			queue, ends = append(queue, s.successors()...), ends || s.End
		}
	}
	if len(unreached) > 0 {
		return fmt.Errorf("the states %q cannot be reached", slices.Sorted(maps.Keys(unreached)))
	} else if !ends {
		return fmt.Errorf("state %q leads to no final state", b.StartAt)
	}
	return nil
}

func (d *Definition) loadState(name string, within branch) error {
	if d.states[name] != nil || name == "" {
		return errors.New("a state needs a name that no other has")
	}
	s, err := decodeState(within.States[name])
	if err != nil {
		return err
	}
	s.name, d.states[name] = name, s
	if err := s.check(); err != nil {
		return err
	}
	for _, next := range s.successors() {
		if within.States[next] == nil {
			return fmt.Errorf("a Next or Default names %q, which is not a state of this branch", next)
		}
	}
	if s.Type == "Map" {
		return d.loadBranch(s.ItemProcessor.branch)
	}
	return nil
}

func decodeState(text []byte) (*state, error) {
	var fields map[string]json.RawMessage
	if err := decodeStrictly(text, &fields); err != nil {
		return nil, err
	}
	kind := strings.Trim(string(fields["Type"]), `"`)
	if supported[kind] == nil {
		return nil, fmt.Errorf("the Type %q is not supported", kind)
	}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if field != "Type" && field != "Comment" && !slices.Contains(supported[kind], field) {
			return nil, fmt.Errorf("%s is not supported in a %s", field, kind)
		} else if field != "ResultPath" && string(fields[field]) == "null" {
			return nil, fmt.Errorf("a null %s is not supported", field)
		}
	}
	s := &state{}
	return s, decodeStrictly(text, s)
}

// check refuses what the fields' types allow and the language does not.
func (s *state) check() error {
	config := s.ItemProcessor.ProcessorConfig
	switch {
	case s.End && s.Next != "":
		return errors.New("it has both Next and End")
	case s.Type == "Task" && s.Resource == "":
		return errors.New("it has no Resource")
	case s.Type == "Wait" && s.Seconds == nil:
		return errors.New("it has no Seconds")
	case s.Type == "Choice" && (len(s.Choices) == 0 || slices.ContainsFunc(s.Choices, func(c choice) bool { return c.Variable == nil || c.StringEquals == nil })):
		return errors.New("it needs Choices, each with a Variable and StringEquals")
	case s.Type == "Map" && (config.Mode != "DISTRIBUTED" || config.ExecutionType != "STANDARD"):
		return errors.New("its ProcessorConfig must have the Mode DISTRIBUTED and the ExecutionType STANDARD")
	case s.Parameters.reads(itemValue) || s.ItemSelector.reads(taskToken) || s.Parameters.reads(taskToken) && !s.waitsForToken():
		return fmt.Errorf("only an ItemSelector has %s, and only a Resource that ends in %s has %s", itemValue, tokenSuffix, taskToken)
	}
	var err error
	for i, r := range s.Retry {
		err = errors.Join(err, r.ErrorEquals.check(i == len(s.Retry)-1))
	}
	for i, c := range s.Catch {
		err = errors.Join(err, c.ErrorEquals.check(i == len(s.Catch)-1))
	}
	return err
}

// successors lists the states to which this one can lead.
func (s *state) successors() (names []string) {
	if !s.End {
		names = append(names, cmp.Or(s.Next, s.Default))
	}
	for _, c := range s.Choices {
		names = append(names, c.Next)
	}
	for _, c := range s.Catch {
		names = append(names, c.Next)
	}
	return names
}
