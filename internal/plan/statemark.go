package plan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// StateMark tells one state from another, and holds none of its values.
// The zero value says that nothing is known.
type StateMark struct {
	Lineage string `json:"lineage,omitempty"`
	Serial  uint64 `json:"serial,omitempty"`
	// Objects hashes the address and id of each managed object, and Count counts
	// them. It is empty when they cannot be read.
	Objects string `json:"objects,omitempty"`
	Count   int    `json:"count,omitempty"`
}

// MarkOf marks a state file. An empty file is a state with nothing in it.
func MarkOf(raw []byte) StateMark {
	var file struct {
		Lineage    string     `json:"lineage"`
		Serial     uint64     `json:"serial"`
		Encryption string     `json:"encryption_version"`
		Modules    []struct{} `json:"modules"`
		Resources  []struct {
			Module, Mode, Type, Name string
			Instances                []struct {
				Key        any `json:"index_key"`
				Attributes struct{ ID any }
			}
		} `json:"resources"`
	}
	if raw = bytes.TrimSpace(text.Decode(raw)); len(raw) > 0 && json.Unmarshal(raw, &file) != nil {
		return StateMark{}
	}
	mark := StateMark{Lineage: text.Cut(file.Lineage, 200), Serial: file.Serial}
	if file.Encryption != "" || len(file.Modules) > 0 {
		return mark
	}
	var objects []string
	for _, r := range file.Resources {
		for _, i := range r.Instances {
			if r.Mode != "data" {
				objects = append(objects, fmt.Sprintf("%s %s.%s %v %v", r.Module, r.Type, r.Name, i.Key, i.Attributes.ID))
			}
		}
	}
	slices.Sort(objects)
	mark.Objects, mark.Count = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", objects))), len(objects)
	return mark
}

// SavedMark marks the state that a saved plan began with, but has any moved objects at their new addresses.
func SavedMark(saved []byte) (StateMark, error) {
	previous, refreshed, err := savedStateFiles(saved)
	if err != nil {
		return StateMark{}, err
	}
	// Only the refreshed one has a lineage and a serial.
	mark, header := MarkOf(previous), MarkOf(refreshed)
	mark.Lineage, mark.Serial = header.Lineage, header.Serial
	return mark, nil
}

// Empty reports whether the state is known to manage nothing.
func (m StateMark) Empty() bool { return m.Objects != "" && m.Count == 0 }

// Copies reports whether m is the state that other marks, wherever it now lies.
// The engines can give a copy a lineage of its own.
func (m StateMark) Copies(other StateMark) bool {
	return m.Objects != "" && m.Objects == other.Objects && (m.Lineage != other.Lineage || m.Serial >= other.Serial)
}

// Follows reports whether m is that state, or was written over it.
func (m StateMark) Follows(other StateMark) bool {
	return m.Copies(other) || StateHeader{m.Lineage, m.Serial}.Continues(StateHeader{other.Lineage, other.Serial})
}

// Replaces reports whether nothing is lost if m is written over other. stale has
// the Objects of copies that are known to be out of date.
func (m StateMark) Replaces(other StateMark, stale []string) bool {
	return other.Empty() || m.Follows(other) && m.Serial != other.Serial || m.Objects == other.Objects || slices.Contains(stale, other.Objects)
}

// StateVersion identifies a state file by its content. The engines compare serials,
// which take no state and somebody's state of serial 0 for the same.
func StateVersion(raw []byte) string { return fmt.Sprintf("%x", sha256.Sum256(raw)) }

// Continues reports whether h is that state, or a later one of its lineage.
func (h StateHeader) Continues(other StateHeader) bool {
	return h.Lineage != "" && h.Lineage == other.Lineage && h.Serial >= other.Serial
}

// RootBlocks names the root module's blocks that have made something in a state, as resource.TYPE.NAME or module.NAME.
func RootBlocks(raw []byte) (blocks []string) {
	var file struct {
		Resources []struct{ Module, Mode, Type, Name string }
	}
	if json.Unmarshal(text.Decode(raw), &file) != nil {
		return nil
	}
	for _, r := range file.Resources {
		if name := strings.FieldsFunc(r.Module, func(c rune) bool { return c == '.' || c == '[' }); len(name) > 1 {
			blocks = append(blocks, "module."+name[1])
		} else if r.Mode != "data" {
			blocks = append(blocks, "resource."+r.Type+"."+r.Name)
		}
	}
	return blocks
}
