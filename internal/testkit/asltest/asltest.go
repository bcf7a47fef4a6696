// Package asltest reads the histories that package asl keeps.
package asltest

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/store/sqlite"
)

// Event is one step in an execution's history.
type Event struct {
	Time time.Time
	// Type is such as StateEntered, TaskStarted or ExecutionSucceeded.
	Type  string
	State string
	// Path names the Map's child, as in "Outer[2]/Inner[0]".
	// It is empty at the top level.
	Path         string
	Error, Cause string
}

// History returns the events of an execution in the engine's directory, in order, with those of its children.
func History(t testing.TB, dir, name string) (events []Event) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := sqlite.OpenDB(filepath.Join(dir, "engine.db"))
	must(err)
	defer db.Close()
	rows, err := db.Query(`SELECT time, type, state, path, error, cause FROM events
		WHERE execution = (SELECT id FROM executions WHERE name = ?) ORDER BY id`, name)
	must(err)
	defer rows.Close()
	for rows.Next() {
		var event Event
		var when int64
		must(rows.Scan(&when, &event.Type, &event.State, &event.Path, &event.Error, &event.Cause))
		event.Time = time.UnixMilli(when)
		events = append(events, event)
	}
	must(rows.Err())
	return events
}
