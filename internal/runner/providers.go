package runner

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
)

// providerCache gives previews a store of their own on the machine. They copy
// from the other, so nothing that they write through a link can reach a deploy.
func (s *session) providerCache() *providercache.Cache {
	merged := providercache.Store(filepath.Join(s.CacheDir, "providers", "merged"))
	cache := &providercache.Cache{Store: merged, Module: s.stackDir, JobDir: s.dir, Log: s.log}
	if s.Kind == job.Preview {
		cache.Store, cache.Upstream = providercache.Store(filepath.Join(s.CacheDir, "providers", "previews")), merged
	}
	if s.Work.Providers != nil {
		shared := &brokerProviders{broker: s.broker, log: s.log, dir: s.dir, asked: map[job.Package]bool{}}
		cache.Upstream = shared
		if s.Work.Providers.Add {
			cache.Added = shared.add
		}
	}
	return cache
}

// initProviders runs init with the stored providers. With forPlan, the plan checks them in its place.
func (s *session) initProviders(ctx context.Context, options engine.InitOptions, forPlan bool) error {
	init := func(ctx context.Context, a providercache.Attempt) error {
		options.Env, options.PluginDir, options.Trial = s.withLogins(a.Env), a.PluginDir, a.Trial
		return s.cli.Init(ctx, options)
	}
	if !forPlan {
		return s.providers.Init(ctx, init)
	}
	err := s.providers.InitUnread(ctx, init)
	if err == nil && len(s.Work.Hooks.Before) > 0 {
		// A script could start a provider before the plan has checked it.
		_, err = s.providers.Mend(ctx)
	}
	return err
}

// planMending plans once more if a damaged provider was the cause of a failure.
func (p *planJob) planMending(ctx context.Context, options engine.PlanOptions) error {
	failure := p.runPlan(ctx, options)
	if failure == nil || ctx.Err() != nil {
		return failure
	}
	if mended, err := p.providers.Mend(ctx); err != nil {
		return err
	} else if !mended {
		return failure
	}
	p.log.Say("planning again, since the providers have been replaced")
	return p.runPlan(ctx, options)
}

// show spares the engine a second check of the providers that plan has just checked. It evaluates no resource.
func (p *planJob) show(ctx context.Context, plan string) (document []byte, err error) {
	err = p.providers.WithoutHashes(func() (err error) {
		document, err = p.cli.Show(ctx, plan)
		return err
	})
	return document, err
}

// brokerProviders is the deployment's provider store, for runners that share no disk.
type brokerProviders struct {
	broker *brokerClient
	log    *jobLog
	dir    string
	asked  map[job.Package]bool
}

// Fetch takes an unpacked package as a tar, which is ready in a fraction of the time that an engine needs for a zip.
func (b *brokerProviders) Fetch(ctx context.Context, p job.Package, to string) error {
	b.asked[p] = true
	defer os.Remove(b.file())
	file := to
	if p.Hash != "" {
		file = b.file()
	}
	err := b.broker.DownloadProvider(ctx, p, file)
	if refused, ok := errors.AsType[*job.Refused](err); ok && refused.Status == http.StatusNotFound {
		return fs.ErrNotExist
	} else if err != nil || p.Hash == "" {
		return err
	}
	packed, err := os.Open(file)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	return providercache.Format.Unpack(packed, to)
}

// add uploads what the engine installed. If the job had asked for it, the store lacks it or has a wrong one.
func (b *brokerProviders) add(ctx context.Context, p job.Package, home string) {
	if !b.asked[p] && b.broker.HasProvider(ctx, p) {
		return
	}
	if err := b.upload(ctx, p, home); err != nil {
		b.log.Say("%s %s was not added to the provider store: %v", p.Address, p.Version, err)
	}
}

func (b *brokerProviders) upload(ctx context.Context, p job.Package, home string) error {
	if p.Hash == "" {
		return b.broker.UploadProvider(ctx, p, home)
	}
	packed, err := os.Create(b.file())
	if err != nil {
		return err
	}
	defer os.Remove(b.file())
	if err := errors.Join(providercache.Format.Pack(packed, home, nil), packed.Close()); err != nil {
		return err
	}
	return b.broker.UploadProvider(ctx, p, b.file())
}

func (b *brokerProviders) file() string { return filepath.Join(b.dir, "provider.tar.zst") }
