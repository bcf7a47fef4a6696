package engine

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/bounded"
)

// installTimeout keeps a slow host from holding the cache's lock for ever.
const installTimeout = 30 * time.Minute

func (f Finder) install(ctx context.Context, m maker, w want) (_ Binary, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("install %s%s: %w", m.title, w, err)
		}
	}()
	if f.cacheDir() == "" {
		return Binary{}, fmt.Errorf("there is no cache directory: set HOME or %s", EnvCache)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, installTimeout, fmt.Errorf("it did not end within the limit of %s", installTimeout))
	defer cancel()
	s, err := f.source(m)
	if err != nil {
		return Binary{}, err
	}
	v, err := s.newest(ctx, w)
	if err != nil {
		return Binary{}, err
	}

	if err := os.MkdirAll(f.engineDir(m), 0o755); err != nil {
		return Binary{}, err
	}
	lock := flock.New(filepath.Join(f.engineDir(m), "."+v+".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return Binary{}, fmt.Errorf("lock the cache: %w", err)
	}
	defer lock.Close()
	b := f.inCache(m, v)
	if !executable(b.Path) {
		if err := f.fetch(ctx, s, b); err != nil {
			return Binary{}, err
		}
	}
	return b, nil
}

// fetch puts a release in the cache with one rename. The caller holds its lock.
func (f Finder) fetch(ctx context.Context, s source, b Binary) error {
	keys, err := f.trusted(s.maker)
	if err != nil {
		return err
	}
	sum, err := s.checksum(ctx, b.Version, keys)
	if err != nil {
		return err
	}
	// One name for each version, so that a retry clears what a killed process left.
	staging := filepath.Join(f.engineDir(s.maker), "."+b.Version+".partial")
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	name := archiveName(s.program, b.Version)
	f.logf("Downloading %s %s from %s", s.title, b.Version, s.file(b.Version, name).Redacted())
	archive := filepath.Join(staging, name)
	hash := sha256.New()
	err = writeFile(archive, 0o644, func(w io.Writer) error {
		return s.download(ctx, s.file(b.Version, name), io.MultiWriter(w, hash), maxArchive)
	})
	if err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("%s has the checksum %s, not the signed %s", name, got, sum)
	}
	if err := unpack(archive, s.program, staging); err != nil {
		return fmt.Errorf("unpack %s: %w", name, err)
	}
	dir := filepath.Dir(b.Path)
	if err := errors.Join(os.Remove(archive), os.RemoveAll(dir)); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}

// unpack takes the program and its licence by name, so the archive chooses no path.
func unpack(archive, program, dir string) error {
	zr, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer zr.Close()
	extract := func(name string, mode fs.FileMode) error {
		from, err := zr.Open(name)
		if err != nil {
			return err
		}
		defer from.Close()
		return writeFile(filepath.Join(dir, name), mode, func(w io.Writer) error {
			_, err := io.Copy(w, bounded.Reader(from, maxArchive))
			return err
		})
	}
	for _, licence := range []string{"LICENSE", "LICENSE.txt"} {
		if err := extract(licence, 0o644); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return extract(program, 0o755)
}

func writeFile(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Sync(), file.Close())
}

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
