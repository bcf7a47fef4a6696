package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/view"
)

type auditPages struct{ *visit }

const (
	eventsInPage = 50
	// eventsSearched bounds the time of one page of a search.
	eventsSearched = 5000
	// exportSize leaves room under view.MaxPageSize for the event that crosses it.
	exportSize = 3 << 20
)

// walkAudit passes the events before the address's to take, newest first, until
// it returns false. If any are left, it returns the id of the last one taken.
func (v auditPages) walkAudit(batch int, take func(audit.Event) bool) (string, error) {
	last, more := v.param("before"), true
	for {
		events, err := audit.List(v.ctx, v.DB.Records, v.actor, last, batch)
		for _, event := range events {
			if !more {
				return last, nil
			}
			last, more = event.ID, take(event)
		}
		if err != nil || len(events) < batch {
			return "", err
		}
	}
}

type auditPage struct {
	Query  string
	Events []audit.Event
	Pager  view.Pager
}

func (v auditPages) audit() error {
	data, read, batch := auditPage{Query: v.param("q")}, 0, eventsInPage+1
	if data.Query != "" {
		batch = eventsSearched / 5
	}
	last, err := v.walkAudit(batch, func(e audit.Event) bool {
		if matches(data.Query, e.Actor, e.Channel, e.Action, e.Repository, e.Run, e.Stack, e.Digest, e.Detail) {
			data.Events = append(data.Events, e)
		}
		read++
		return len(data.Events) < eventsInPage && read < eventsSearched
	})
	if err != nil {
		return err
	}
	data.Pager = v.older(last)
	return v.show("audit", view.Frame{Title: "Audit trail"}, data)
}

// matches reports whether each word of a search is in one of the fields.
func matches(query string, fields ...string) bool {
	text := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(text, word) })
}

// auditFile is as much of the trail as one response can carry.
type auditFile struct {
	Count          int
	Newest, Oldest audit.Event
	Pager          view.Pager
	lines          bytes.Buffer
}

// URL starts at the file's newest event, so that later ones cannot push any out of it.
func (f *auditFile) URL() string {
	return "/audit/export.jsonl?before=" + url.QueryEscape(f.Newest.ID+"0")
}

func (v auditPages) auditFile() (*auditFile, error) {
	file := &auditFile{}
	encoder := json.NewEncoder(&file.lines)
	last, err := v.walkAudit(1000, func(e audit.Event) bool {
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
