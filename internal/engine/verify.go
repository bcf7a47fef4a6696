package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
)

const keyHeader = "-----BEGIN PGP PUBLIC KEY BLOCK-----"

// trusted returns the keys that may sign an engine's releases. The operator's
// come first, so that a renewed copy of the maker's key replaces the built-in one.
func (f Finder) trusted(m maker) (openpgp.EntityList, error) {
	var keys openpgp.EntityList
	if file := cmp.Or(f.KeyFile, os.Getenv(EnvKeys)); file != "" {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read the trusted keys: %w", err)
		}
		if keys, err = readKeys(text); err != nil {
			return nil, fmt.Errorf("read the trusted keys in %s: %w", file, err)
		}
	}
	builtIn, err := readKeys(m.key)
	if err != nil {
		return nil, fmt.Errorf("read the built-in key: %w", err)
	}
	return append(keys, builtIn...), nil
}

// readKeys reads every armored block, where the library reads only the first.
func readKeys(text []byte) (openpgp.EntityList, error) {
	blocks := strings.Split(string(text), keyHeader)[1:]
	if len(blocks) == 0 {
		return nil, errors.New("it has no armored public key: make one with `gpg --armor --export`")
	}
	var keys openpgp.EntityList
	for _, block := range blocks {
		more, err := openpgp.ReadArmoredKeyRing(strings.NewReader(keyHeader + block))
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	return keys, nil
}

// checksum returns the signed SHA-256 of a release's archive. The signed line
// names version and platform, so one release cannot be passed off as another.
func (s source) checksum(ctx context.Context, v string, keys openpgp.EntityList) (string, error) {
	name := s.program + "_" + v + "_SHA256SUMS"
	sums, err := s.read(ctx, s.file(v, name))
	if errors.Is(err, errNotFound) {
		return "", fmt.Errorf("%w: %w", errNoRelease, err)
	} else if err != nil {
		return "", err
	}
	var signature []byte
	for _, ending := range s.signatures {
		if signature, err = s.read(ctx, s.file(v, name+ending)); !errors.Is(err, errNotFound) {
			break
		}
	}
	if err != nil {
		return "", fmt.Errorf("fetch the signature: %w", err)
	}
	if err := verify(keys, sums, signature); err != nil {
		return "", fmt.Errorf("%s has no valid signature by a trusted key: %w", name, err)
	}
	for line := range strings.Lines(string(sums)) {
		if fields := strings.Fields(line); len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == archiveName(s.program, v) {
			return strings.ToLower(fields[0]), nil
		}
	}
	return "", fmt.Errorf("%s does not list %s", name, archiveName(s.program, v))
}

// verify accepts a signature that was made while its key was valid. HashiCorp
// signed releases of 2021 with a subkey that expired a year later.
func verify(keys openpgp.EntityList, signed, signature []byte) error {
	var packets io.Reader = bytes.NewReader(signature)
	if block, err := armor.Decode(bytes.NewReader(signature)); err == nil {
		packets = block.Body
	}
	sig, _, err := openpgp.VerifyDetachedSignature(keys, bytes.NewReader(signed), packets, nil)
	// The library reports expiry only of a good signature by a key that is not revoked.
	if errors.Is(err, pgperrors.ErrKeyExpired) {
		key := keys.KeysById(*sig.IssuerKeyId)[0]
		primary, _ := key.Entity.PrimarySelfSignature()
		if !key.PublicKey.KeyExpired(key.SelfSignature, sig.CreationTime) && !key.Entity.PrimaryKey.KeyExpired(primary, sig.CreationTime) {
			return nil
		}
	}
	return err
}
