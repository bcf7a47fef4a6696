package engine

import (
	"bytes"
	"encoding/json"
	"io"
)

// Event is one message of a plan or an apply. Any of its text may hold a secret.
type Event struct {
	// Type is the engine's, such as apply_complete.
	Type, Message string
	// Address is the resource's, and Action what is done to it.
	Address, Action string
	// IDKey and ID are the attribute by which the engine identifies an object, and its value.
	IDKey, ID string
	// Provisioner is its type, and Output a line that it printed.
	Provisioner, Output string
	Diagnostic          *Diagnostic
	// State is one that the engine could write nowhere, as on a full disk. It is the only copy.
	State json.RawMessage
}

// eventStream decodes what -json prints. Any other line goes to plain.
type eventStream struct {
	events func(Event)
	plain  io.Writer
	// line gathers one that comes in pieces.
	line []byte
}

func (s *eventStream) Write(piece []byte) (int, error) {
	if s.line = append(s.line, piece...); !bytes.HasSuffix(piece, []byte("\n")) {
		return len(piece), nil
	}
	line := s.line
	if s.line = nil; !bytes.HasPrefix(line, []byte(`{"@`)) {
		_, err := s.plain.Write(line)
		return len(piece), err
	}
	var message struct {
		Type    string `json:"type"`
		Message string `json:"@message"`
		Hook    struct {
			Resource struct {
				Address string `json:"addr"`
			} `json:"resource"`
			Action      json.RawMessage `json:"action"`
			IDKey       string          `json:"id_key"`
			ID          string          `json:"id_value"`
			Provisioner string          `json:"provisioner"`
			Output      string          `json:"output"`
		} `json:"hook"`
		Diagnostic *streamedDiagnostic `json:"diagnostic"`
		State      json.RawMessage     `json:"state"`
	}
	// A message that a killed engine left unfinished has no type.
	if _ = json.Unmarshal(line, &message); message.Type == "" {
		return len(piece), nil
	}
	hook := message.Hook
	event := Event{
		Type: message.Type, Message: message.Message, Address: hook.Resource.Address, Action: string(bytes.Trim(hook.Action, `"`)),
		IDKey: hook.IDKey, ID: hook.ID, Provisioner: hook.Provisioner, Output: hook.Output, State: message.State,
	}
	if message.Diagnostic != nil {
		event.Diagnostic = new(message.Diagnostic.read())
	}
	s.events(event)
	return len(piece), nil
}
