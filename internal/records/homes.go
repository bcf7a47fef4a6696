package records

import (
	"context"
	"reflect"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Home is empty, but for its id, for a state that no job has seen.
func (rd Reader) Home(ctx context.Context, repository, id string) (run.Home, error) {
	home, err := store.GetOrZero[run.Home](ctx, rd.from, HomeKey(repository, id))
	home.State = id
	return home, err
}

// Homes returns those of a repository, by their state's id.
func (rd Reader) Homes(ctx context.Context, repository string) (map[string]run.Home, error) {
	all, err := store.List[run.Home](ctx, rd.from, All(HomeKey(repository, "")))
	homes := map[string]run.Home{}
	for _, home := range all {
		homes[home.State] = home
	}
	return homes, err
}

// UpdateHome changes a state's home, and writes it only if that made a difference.
func (tx Tx) UpdateHome(ctx context.Context, repository, id string, change func(*run.Home)) error {
	home, err := tx.Home(ctx, repository, id)
	before := home
	if change(&home); !reflect.DeepEqual(before, home) {
		tx.Put(HomeKey(repository, id), home)
	}
	return err
}
