package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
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
	check := openpgp.CheckDetachedSignature
	if bytes.HasPrefix(signature, []byte("-----BEGIN")) {
		check = openpgp.CheckArmoredDetachedSignature
	}
	if _, err := check(keys, bytes.NewReader(sums), bytes.NewReader(signature), nil); err != nil {
		return "", fmt.Errorf("%s has no valid signature by a trusted key: %w", name, err)
	}
	for line := range strings.Lines(string(sums)) {
		if fields := strings.Fields(line); len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == archiveName(s.program, v) {
			return strings.ToLower(fields[0]), nil
		}
	}
	return "", fmt.Errorf("%s does not list %s", name, archiveName(s.program, v))
}
