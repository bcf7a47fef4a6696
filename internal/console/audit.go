package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/view"
)

type auditPages struct{ *visit }

const (
	eventsInPage = 50
	// exportSize leaves room under view.MaxPageSize for the event that crosses it.
	exportSize = 3 << 20
)

func (v auditPages) search() audit.Search { return audit.SearchIn(v.r.Form) }

// searching is an address that carries the search.
func searching(path string, query url.Values) string {
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

type auditPage struct {
	audit.Search
	// Problem is why the search cannot be made.
	Problem, Export string
	Events          []audit.Event
	Pager           view.Pager
}

func (v auditPages) audit() error {
	data := auditPage{Search: v.search(), Export: searching("/audit/export", v.search().Query())}
	events, last, err := records.Trail(v.DB, v.actor).Page(v.ctx, data.Search, v.param("before"), eventsInPage)
	// The form stays, since a search is made while it is being typed.
	if refusal, ok := errors.AsType[*access.Refusal](err); ok && refusal.Reason == access.Invalid {
		data.Problem = refusal.Message
	} else if err != nil {
		return err
	}
	data.Events, data.Pager = events, v.older(last)
	return v.show("audit", view.Frame{Title: "Audit trail"}, data)
}

// matches reports whether each word of a search is in one of the fields.
func matches(query string, fields ...string) bool {
	text := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(text, word) })
}

// auditFile is as much of the trail as one response can carry.
type auditFile struct {
	Search         audit.Search
	Count          int
	Newest, Oldest audit.Event
	Pager          view.Pager
	lines          bytes.Buffer
}

// URL starts at the file's newest event, so that later ones cannot push any out of it.
func (f *auditFile) URL() string {
	query := f.Search.Query()
	query.Set("before", f.Newest.ID+"0")
	return searching("/audit/export.jsonl", query)
}

// Narrowed reports whether the file is of a search.
func (f *auditFile) Narrowed() bool { return f.Search != audit.Search{} }

func (v auditPages) auditFile() (*auditFile, error) {
	file := &auditFile{Search: v.search()}
	encoder := json.NewEncoder(&file.lines)
	last, err := records.Trail(v.DB, v.actor).Walk(v.ctx, file.Search, v.param("before"), func(e audit.Event) bool {
		if file.Count++; file.Count == 1 {
			file.Newest = e
		}
		file.Oldest = e
		_ = encoder.Encode(e) // It was decoded from JSON.
		return file.lines.Len() < exportSize
	})
	file.Pager = v.older(last)
	return file, err
}

// export is a page, because a download could not say that there is more.
func (v auditPages) export() error {
	file, err := v.auditFile()
	if err != nil {
		return err
	}
	return v.show("export", view.Frame{Title: "Export the audit trail", Narrow: true}, file)
}

func (v auditPages) download() error {
	file, err := v.auditFile()
	if err != nil {
		return err
	}
	const stamp = "20060102-150405"
	header := v.w.Header()
	header.Set("Content-Type", "application/jsonl")
	header.Set("Content-Disposition", fmt.Sprintf(`attachment; filename="audit-%s-to-%s.jsonl"`, file.Oldest.Time.Format(stamp), file.Newest.Time.Format(stamp)))
	_, _ = file.lines.WriteTo(v.w)
	return nil
}
