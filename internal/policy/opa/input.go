package opa

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/open-policy-agent/opa/v1/ast"
)

// parseInput makes OPA's terms straight from JSON, and only one for equal text.
// A plan repeats each resource up to four times, and most attributes thousands
// of times: OPA's own way, through Go's maps, takes several times the memory.
func parseInput(document []byte) (*ast.Term, error) {
	if !json.Valid(document) {
		return nil, errors.New("the plan is not JSON")
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(document), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	r := termReader{decoder: decoder, text: string(document), seen: make(map[string]*ast.Term, len(document)/256)}
	return r.term(), nil
}

// maxShared spares hashing the plan's outer parts, which never repeat.
const maxShared = 64 << 10

// termReader reads JSON that is known to be valid.
type termReader struct {
	decoder *jsontext.Decoder
	text    string
	seen    map[string]*ast.Term
	// parts has the members of the arrays and objects that are still open.
	parts []*ast.Term
}

func (r *termReader) term() *ast.Term {
	start, open := 0, len(r.parts)
	if kind := r.decoder.PeekKind(); kind == '{' || kind == '[' {
		_, _ = r.decoder.ReadToken()
		start = int(r.decoder.InputOffset()) - 1
		for r.decoder.PeekKind() != '}' && r.decoder.PeekKind() != ']' {
			part := r.term()
			r.parts = append(r.parts, part)
		}
		_, _ = r.decoder.ReadToken()
	} else {
		value, _ := r.decoder.ReadValue()
		start = int(r.decoder.InputOffset()) - len(value)
	}
	text := r.text[start:r.decoder.InputOffset()]
	var term *ast.Term
	if len(text) > maxShared {
		term = build(text, r.parts[open:])
	} else if term = r.seen[text]; term == nil {
		term = build(text, r.parts[open:])
		r.seen[text] = term
	}
	r.parts = r.parts[:open]
	return term
}

func build(text string, parts []*ast.Term) *ast.Term {
	switch text[0] {
	case '{':
		object := ast.NewObjectWithCapacity(len(parts) / 2)
		for i := 0; i < len(parts); i += 2 {
			object.Insert(parts[i], parts[i+1])
		}
		return ast.NewTerm(object)
	case '[':
		return ast.ArrayTerm(append([]*ast.Term{}, parts...)...)
	case '"':
		if !strings.Contains(text, `\`) {
			return ast.StringTerm(text[1 : len(text)-1])
		}
		var unquoted string
		_ = json.Unmarshal([]byte(text), &unquoted) // It is valid.
		return ast.StringTerm(unquoted)
	case 't', 'f':
		return ast.BooleanTerm(text[0] == 't')
	case 'n':
		return ast.NullTerm()
	}
	return ast.NumberTerm(json.Number(text))
}
