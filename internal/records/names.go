package records

import (
	"bytes"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/identity"
	"github.com/stepform/stepform/internal/store"
)

// The program knows a repository by its name, and the store by its id. These
// lists say where a record has one, and are the only place where the two meet.
var (
	// The rest of the partition is a repository.
	inPartition = []string{
		"ledger", "signals", "state", "state-pulls", "homes", "drift", "pulls", "open-pulls", "drift-notices", "shown", "module-tags", "module-problems",
	}
	// A repository follows, escaped, and then a slash.
	inPath = []string{"versions"}
	// The sort key is a repository.
	inSort = []string{"repositories", "sight", "drift-checked", "branches", "refreshed", "tag-runs", "module-tags", "freeze-edits"}
	// The value's first field called "repository" is one.
	inValue = []string{"runs", "run", "freeze", "signals"}
)

// No name in deployment.yaml has these marks.
const (
	// unknownMark makes an id for the failed runs of a repository that is held, and has no records.
	unknownMark = "?"
	// formerMark makes a name for a repository that has left, if another has its id as a name.
	formerMark = " (former)"
)

// names maps the names in deployment.yaml to ids, and back.
type names struct {
	ids, byID map[string]string
	// settled is true when no repository is held. Ids then stay as they are.
	settled bool
}

func namesOf(r identity.Resolution) *names {
	n := &names{ids: map[string]string{}, byID: map[string]string{}, settled: len(r.Holds) == 0}
	for name, id := range r.IDs {
		n.ids[name], n.byID[id] = id, name
	}
	for name, hold := range r.Holds {
		id := hold.Namesake
		if id == "" {
			id = name + unknownMark
		}
		n.ids[name], n.byID[id] = id, name
	}
	return n
}

func (n *names) id(name string) string {
	if id, ok := n.ids[name]; ok {
		return id
	}
	return strings.TrimSuffix(name, formerMark)
}

func (n *names) name(id string) string {
	if name, ok := n.byID[id]; ok {
		return name
	} else if _, taken := n.ids[id]; taken {
		return id + formerMark
	}
	return id
}

func mapKey(k store.Key, to func(string) string) store.Key {
	switch family, rest, nested := strings.Cut(k.Partition, "/"); {
	case !nested && slices.Contains(inSort, family):
		k.Sort = to(k.Sort)
	case nested && slices.Contains(inPartition, family):
		k.Partition = family + "/" + to(rest)
	case nested && slices.Contains(inPath, family):
		escaped, below, _ := strings.Cut(rest, "/")
		if repository, err := url.PathUnescape(escaped); err == nil {
			k.Partition = family + "/" + url.PathEscape(to(repository)) + "/" + below
		}
	}
	return k
}

// mapValue leaves every other byte alone, so that a transaction still sees when a record is unchanged.
func mapValue(k store.Key, value []byte, to func(string) string) []byte {
	if family, _, _ := strings.Cut(k.Partition, "/"); !slices.Contains(inValue, family) {
		return value
	}
	field := []byte(`"repository":"`)
	before, rest, found := bytes.Cut(value, field)
	repository, _, _ := bytes.Cut(rest, []byte(`"`))
	if mapped := to(string(repository)); found && mapped != string(repository) {
		return slices.Concat(before, field, []byte(mapped), rest[len(repository):])
	}
	return value
}

// read shows the runs that failed during a hold with the repository's others. The
// hold's tasks get no name and are dropped, or they would run beside its own.
func (n *names) read(record store.Record) store.Record {
	name := func(id string) string { return strings.TrimSuffix(n.name(id), unknownMark) }
	record.Key, record.Value = mapKey(record.Key, name), mapValue(record.Key, record.Value, name)
	return record
}

// named is a table in which repositories go by their names.
type named struct{ *directory }

func (t named) Get(ctx context.Context, key store.Key) (store.Record, error) {
	n, err := t.names(ctx)
	if err != nil {
		return store.Record{}, err
	}
	record, err := t.table.Get(ctx, mapKey(key, n.id))
	return n.read(record), err
}

func (t named) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	n, err := t.names(ctx)
	if err != nil {
		return nil, err
	}
	from := mapKey(key(q.Partition, q.After), n.id)
	q.Partition, q.After = from.Partition, from.Sort
	found, err := t.table.Query(ctx, q)
	for i := range found {
		found[i] = n.read(found[i])
	}
	return found, err
}

func (t named) Commit(ctx context.Context, ops ...store.Op) error {
	n, err := t.names(ctx)
	if err != nil {
		return err
	}
	ops = slices.Clone(ops)
	for i, op := range ops {
		ops[i].Key, ops[i].Value = mapKey(op.Key, n.id), mapValue(op.Key, op.Value, n.id)
	}
	return t.table.Commit(ctx, ops...)
}
