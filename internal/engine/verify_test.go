package engine

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

func TestSignatureOutlivesItsKey(t *testing.T) {
	check := func(got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	in := func(year int) *packet.Config {
		return &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) }}
	}
	key, err := openpgp.NewEntity("Maker", "", "maker@example.com", in(2020))
	check(err, nil)
	check(key.AddSigningSubkey(in(2020)), nil)
	sums := []byte("checksums\n")
	var early, late bytes.Buffer
	check(openpgp.ArmoredDetachSign(&early, key, bytes.NewReader(sums), in(2021)), nil)
	check(openpgp.DetachSign(&late, key, bytes.NewReader(sums), in(2023)), nil)
	twoYears := uint32(2 * 365 * 24 * 60 * 60)
	key.Subkeys[1].Sig.KeyLifetimeSecs = &twoYears

	keys := openpgp.EntityList{key}
	check(verify(keys, sums, early.Bytes()), nil)
	check(verify(keys, sums, late.Bytes()), pgperrors.ErrKeyExpired)
	if verify(keys, []byte("others\n"), early.Bytes()) == nil {
		t.Error("an expired key vouches for anything")
	}
	check(key.RevokeKey(packet.KeyCompromised, "", in(2024)), nil)
	check(verify(keys, sums, early.Bytes()), pgperrors.ErrKeyRevoked)
}
