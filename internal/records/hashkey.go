package records

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/store"
)

// HashKey keys every hash of a value that may be secret, so that nobody who
// reads the records can try guesses against one. It lies among the objects,
// beside the plans and states that hold the same values in clear.
type HashKey string

// HashKeyPrefix is where the key's object lies.
const HashKeyPrefix = "keys/"

// Sum hashes its parts, of which the first says what the hash is for.
func (k HashKey) Sum(parts ...string) string {
	mac := hmac.New(sha256.New, []byte(k))
	fmt.Fprintf(mac, "%q", parts)
	return fmt.Sprintf("hmac:%.16x", mac.Sum(nil))
}

// HashKey returns the key, and makes one if there is none or it has been lost.
func (db *DB) HashKey(ctx context.Context) (HashKey, error) {
	if key := db.hashKey.Load(); key != nil {
		return *key, nil
	}
	var key HashKey
	_, err := store.Upsert(ctx, db.Records, hashKeyAt, func(object *string) (err error) {
		if *object != "" {
			if key, err = store.ReadJSON[HashKey](ctx, db.Objects, *object); err == nil {
				return store.ErrKeep
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		*object, key = HashKeyPrefix+rand.Text(), HashKey(rand.Text())
		return db.Objects.Put(ctx, *object, fmt.Appendf(nil, "%q", key))
	})
	if err != nil {
		return "", fmt.Errorf("reading the key for hashes: %w", err)
	}
	db.hashKey.Store(&key)
	return key, nil
}

// Outputs turns a runner's plain hash of a state's outputs into one that may be stored.
// It takes the repository's id.
func (k HashKey) Outputs(repository, stateID, plain string) string {
	return k.Sum("outputs", repository, stateID, plain)
}
