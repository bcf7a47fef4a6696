package pipeline

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// HashKey keys every hash of a value that may be secret, so that nobody who
// reads the records can try guesses against one. It lies among the objects,
// beside the plans and states that hold the same values in clear.
type HashKey string

// hashKeyAt is the record that names the key's object. Objects have no
// conditional write, so the record decides between two that make a key at once.
var hashKeyAt = store.Key{Partition: "hash-key", Sort: "object"}

// Sum hashes its parts, of which the first says what the hash is for.
func (k HashKey) Sum(parts ...string) string {
	mac := hmac.New(sha256.New, []byte(k))
	fmt.Fprintf(mac, "%q", parts)
	return fmt.Sprintf("hmac:%.16x", mac.Sum(nil))
}

// HashKey returns the key, and makes one if there is none or it has been lost.
func (p *Pipeline) HashKey(ctx context.Context) (HashKey, error) {
	if key := p.hashKey.Load(); key != nil {
		return *key, nil
	}
	var key HashKey
	_, err := store.Upsert(ctx, p.Records, hashKeyAt, func(object *string) (err error) {
		if *object != "" {
			if key, err = store.ReadJSON[HashKey](ctx, p.Objects, *object); err == nil {
				return store.ErrKeep
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		*object, key = "keys/"+rand.Text(), HashKey(rand.Text())
		return p.Objects.Put(ctx, *object, fmt.Appendf(nil, "%q", key))
	})
	if err != nil {
		return "", fmt.Errorf("reading the key for hashes: %w", err)
	}
	p.hashKey.Store(&key)
	return key, nil
}

// KeyOutputs turns a runner's plain hash of a stack's outputs into one that may be stored.
func (p *Pipeline) KeyOutputs(ctx context.Context, s run.Stack, plain string) (string, error) {
	key, err := p.HashKey(ctx)
	return key.Sum("outputs", s.Repository, s.StateID, plain), err
}
