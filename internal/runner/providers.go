package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/brokerclient"
	"github.com/stepform/stepform/internal/runner/providercache"
)

// originEnv can change where an engine gets its providers.
var originEnv = strings.Fields(`TF_CLI_* TERRAFORM_CONFIG HOME XDG_* PATH SSL_CERT_* *_PROXY *_proxy`)

// providerCache gives previews a store of their own on the machine. They copy
// from the other, so nothing that they write through a link can reach a deploy.
func (s *session) providerCache() providercache.Cache {
	merged := providercache.Store(filepath.Join(s.CacheDir, "providers", "merged"))
	cache := providercache.Cache{Store: merged, Owner: s.dir, Log: s.log}
	if s.Kind == job.Preview {
		cache.Store, cache.Upstream = providercache.Store(filepath.Join(s.CacheDir, "providers", "previews")), merged
	}
	if s.Work.Providers != nil {
		cache.Upstream = &brokerProviders{session: s}
	}
	return cache
}

// origin is equal for the jobs of a repository whose engines get providers from
// the same places. It is private where the repository has a say in which.
func (s *session) origin() (origin string, private bool) {
	parts := []string{s.Repository, s.cli.Name}
	private = len(s.Work.Hooks.BeforeInit) > 0 || len(s.Work.Stack.Env) > 0
	for _, name := range slices.Sorted(maps.Keys(s.Work.Env)) {
		if value := s.Work.Env[name].Text; matches(originEnv, name) {
			parts = append(parts, name, value)
			// A relative path leads into the repository.
			private = private || strings.HasSuffix(name, "_FILE") && !filepath.IsAbs(value)
		}
	}
	if private {
		parts = append(parts, s.Work.Stack.Name)
	}
	// The engines take this directory for a mirror.
	if _, err := s.tree.Lstat(s.inStack("terraform.d")); err == nil {
		parts, private = append(parts, s.Work.Stack.Name, s.Work.Commit), true
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00")))), private
}

// withProviders runs init with the stored providers, and shares those that it downloads.
func (s *session) withProviders(ctx context.Context, init func(env map[string]string) error) error {
	origin, private := s.origin()
	request := providercache.Request{Module: s.stackDir, Origin: origin, Types: s.module.providers}
	downloaded, err := s.providers.Init(ctx, request, init)
	remote, ok := s.providers.Upstream.(*brokerProviders)
	if !ok || !s.Work.Providers.Add {
		return err
	}
	vouching := !private && !remote.sealed
	for _, v := range downloaded {
		known := slices.ContainsFunc(s.Work.Providers.Vouchers, func(old job.Voucher) bool { return old.Provider == v.Provider })
		// A package that no later job could ask for is not worth sending.
		if slices.Contains(remote.missed, v.Provider) || vouching && !known {
			if err := remote.upload(ctx, v.Provider); err != nil {
				s.log.Say("%s %s was not added to the provider store: %v", v.Address, v.Version, err)
				continue
			}
		}
		if vouching {
			remote.vouchers = append(remote.vouchers, v)
		}
	}
	return err
}

// sealProviders ends the job's right to vouch for providers. It must come
// before any code of the repository's, which can call the broker as the runner does.
func (s *session) sealProviders(ctx context.Context) error {
	remote, ok := s.providers.Upstream.(*brokerProviders)
	if !ok || !s.Work.Providers.Add || remote.sealed {
		return nil
	}
	vouchers := remote.vouchers[:min(len(remote.vouchers), job.MaxVouchers)]
	if err := s.broker.Call(ctx, job.RouteSeal, job.Seal{Vouchers: vouchers}, nil); err != nil {
		return fmt.Errorf("closing the provider store to the repository's code: %w", err)
	}
	remote.sealed = true
	return nil
}

// checkProviders refuses providers that scripts have changed. The engine will
// not, since it runs without the lock file's hashes.
func (f *flowJob) checkProviders(lock providercache.Lock) error {
	if len(f.hooks.Before) == 0 && (f.Kind != job.Apply || len(f.hooks.BeforeInit) == 0) {
		return nil
	}
	if err := lock.Check(f.stackDir); err != nil {
		return fmt.Errorf("a script changed a provider, so the engine was not run: %w", err)
	}
	return nil
}

// brokerProviders is the deployment's provider store, for runners that share no disk.
type brokerProviders struct {
	*session
	// missed has what was asked for, and so must be sent if the engine then downloads it.
	missed []job.Provider
	// vouchers wait for the seal.
	vouchers []job.Voucher
	sealed   bool
}

func (b *brokerProviders) Vouchers(string) []job.Voucher { return b.Work.Providers.Vouchers }

func (b *brokerProviders) Fetch(ctx context.Context, p job.Provider, dir string) error {
	b.missed = append(b.missed, p)
	err := b.broker.DownloadProvider(ctx, p, b.file())
	defer os.Remove(b.file())
	if refused, ok := errors.AsType[*brokerclient.Refused](err); ok && refused.Status == http.StatusNotFound {
		return fs.ErrNotExist
	} else if err != nil {
		return err
	}
	f, err := os.Open(b.file())
	if err != nil {
		return err
	}
	defer f.Close()
	return providercache.Unpack(f, dir)
}

func (b *brokerProviders) upload(ctx context.Context, p job.Provider) error {
	f, err := os.Create(b.file())
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := providercache.Pack(f, b.providers.Store.Home(p)); err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return b.broker.UploadProvider(ctx, p, f, size)
}

func (b *brokerProviders) file() string { return filepath.Join(b.dir, "provider.tar.zst") }

// unhashed runs commands while the lock file has no hashes.
func (s *session) unhashed(run func() error) error {
	restore, err := providercache.Unhash(s.stackDir)
	if err != nil {
		return fmt.Errorf("rewriting the lock file: %w", err)
	}
	err = run()
	// A plan's lock file goes into its bundle. An apply's outcome is its own.
	if failed := restore(); failed != nil && err == nil && s.Kind != job.Apply {
		return fmt.Errorf("restoring the lock file: %w", failed)
	}
	return err
}
