// Package files keeps objects in a directory, and serves signed links to them
// as S3 serves presigned URLs.
package files

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/store"
)

// Route is where links point, and where Objects must be served.
const Route = "/objects"

// maxUpload is what S3 takes in one PUT.
const maxUpload = 5 << 30

// Objects implements store.Objects and http.Handler.
type Objects struct {
	dir, base string
	// secret lives as long as the process, and so do its links.
	secret []byte
}

// New keeps objects under dir. Links start with base, or are relative when it is empty.
func New(dir, base string) *Objects {
	return &Objects{dir: dir, base: base, secret: []byte(rand.Text())}
}

func (o *Objects) path(key string) (string, error) {
	if !fs.ValidPath(key) || key == "." {
		return "", fmt.Errorf("%q is not an object's key", key)
	}
	return filepath.Join(o.dir, filepath.FromSlash(key)), nil
}

// Open implements store.Objects. What it returns is an *os.File.
func (o *Objects) Open(_ context.Context, key string) (io.ReadCloser, error) {
	path, err := o.path(key)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, store.ErrNotFound
	}
	return file, err
}

func (o *Objects) Put(_ context.Context, key string, body []byte) error {
	return o.write(key, bytes.NewReader(body))
}

// write syncs before it returns, because a record will soon point at the file.
func (o *Objects) write(key string, body io.Reader) error {
	path, err := o.path(key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err = io.Copy(file, body); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (o *Objects) Prune(_ context.Context, prefix string, before time.Time) error {
	name, ok := strings.CutSuffix(prefix, "/")
	dir, err := o.path(name)
	if err != nil || !ok {
		return fmt.Errorf("%q is not a prefix of objects", prefix)
	} else if before.IsZero() {
		return os.RemoveAll(dir)
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil && !info.IsDir() && info.ModTime().Before(before) {
			err = os.Remove(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func (o *Objects) Link(_ context.Context, method, key string, ttl time.Duration) (string, error) {
	expires := strconv.FormatInt(time.Now().Add(ttl).Unix(), 10)
	query := url.Values{"key": {key}, "expires": {expires}, "signature": {o.sign(method, expires, key)}}
	return o.base + Route + "?" + query.Encode(), nil
}

func (o *Objects) sign(method, expires, key string) string {
	mac := hmac.New(sha256.New, o.secret)
	fmt.Fprintf(mac, "%s\n%s\n%s", method, expires, key)
	return hex.EncodeToString(mac.Sum(nil))
}

func (o *Objects) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	key, expires := query.Get("key"), query.Get("expires")
	deadline, err := strconv.ParseInt(expires, 10, 64)
	if err != nil || time.Now().Unix() > deadline || !hmac.Equal([]byte(query.Get("signature")), []byte(o.sign(r.Method, expires, key))) {
		http.Error(w, "the link has expired or is not valid", http.StatusForbidden)
		return
	}
	if r.Method == http.MethodPut {
		o.receive(w, r, key)
		return
	}
	file, err := o.Open(r.Context(), key)
	if errors.Is(err, store.ErrNotFound) {
		http.NotFound(w, r)
		return
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file.(*os.File))
}

func (o *Objects) receive(w http.ResponseWriter, r *http.Request, key string) {
	var err error = bounded.TooLarge(maxUpload)
	if r.ContentLength <= maxUpload {
		err = o.write(key, bounded.Reader(r.Body, maxUpload))
	}
	switch {
	case errors.Is(err, bounded.TooLarge(maxUpload)):
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
	case store.IsFull(err):
		// A sender that is cut off sees a broken connection, and not the reason.
		_, _ = io.CopyN(io.Discard, r.Body, maxUpload)
		http.Error(w, store.NoRoom, http.StatusInsufficientStorage)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
