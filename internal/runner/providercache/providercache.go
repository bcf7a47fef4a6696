// Package providercache shares downloaded providers between jobs.
//
// The engines' plugin cache is not safe to share: an init unpacks over a
// program that another job is running. So no engine writes to a Store. A job
// is lent links to its packages, and what the engine downloads into the job's
// own plugin cache joins the store by a rename.
//
// Nothing is trusted for being stored. A package is offered only for an entry of
// the lock file that has hashes, and the engine checks it against those before
// it starts it. One that does not match is thrown out and installed again.
package providercache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/job"
)

// Upstream has packages that a Store may lack.
type Upstream interface {
	// Fetch makes a file of a zip, or a directory of an unpacked package. It fails with fs.ErrNotExist if there is none.
	Fetch(ctx context.Context, p job.Package, to string) error
}

// Cache is one job's use of a store.
type Cache struct {
	Store Store
	// Upstream may be nil.
	Upstream Upstream
	// Module is the root module's directory.
	Module string
	// JobDir is on the same file system as Module, and outside the repository. It is
	// the same for no two jobs that run at once. A job clears what an earlier one left.
	JobDir string
	// Planned is the lock file of the saved plan that the job is for, if any.
	// The engine applies a plan beside no other, so every init begins and ends with it.
	Planned []byte
	// Added, if set, is told of each package that the engine has added to the store, and where it lies.
	Added func(ctx context.Context, p job.Package, home string)
	Log   io.Writer

	// init is that of the latest call of Init.
	init InitFunc
	// unread has the stored packages that were installed without a check.
	unread []stored
	// stamp describes the installed providers as init left them.
	stamp string
}

// Attempt is how to run the engine's init.
type Attempt struct {
	// Env must be added to the engine's environment.
	Env map[string]string
	// PluginDir, if set, must be the engine's only source of providers.
	PluginDir string
	// Trial is true if a failure leads to another attempt, and so is not worth showing.
	Trial bool
}

type InitFunc func(context.Context, Attempt) error

// Init installs the module's providers, and the engine checks each.
func (c *Cache) Init(ctx context.Context, init InitFunc) error { return c.install(ctx, init, false) }

// InitUnread spares init reading the stored packages through, which it does up
// to three times each. What follows must be a command of the engine that checks
// them, such as plan, or Mend.
func (c *Cache) InitUnread(ctx context.Context, init InitFunc) error {
	return c.install(ctx, init, true)
}

// Close removes the job's own plugin cache. Its providers work until then.
func (c *Cache) Close() error { return os.RemoveAll(c.own("")) }

// The job's own directories. They lie in the store, so that a rename or a hard link reaches it.
const (
	pluginsDir = "plugins"
	mirrorDir  = "mirror"
	tempDir    = "tmp"
	caughtDir  = "caught"
)

func (c *Cache) own(parts ...string) string {
	return filepath.Join(c.Store.at("jobs", hash(c.JobDir)), filepath.Join(parts...))
}

// installed is where the engine looks for a package.
func (c *Cache) installed(path string) string {
	return filepath.Join(c.Module, ".terraform", "providers", path)
}

func (c *Cache) say(format string, args ...any) {
	fmt.Fprintf(c.Log, "stepform: "+format+"\n", args...)
}

func (c *Cache) install(ctx context.Context, init InitFunc, unread bool) error {
	c.init, c.unread, c.stamp = init, nil, ""
	if err := errors.Join(c.reset(), c.restorePlanned()); err != nil {
		return err
	}
	pins := c.readPins()
	release, err := c.await(ctx, pins)
	defer release()
	if err != nil {
		return err
	}
	offer := c.gather(ctx, pins)
	done := false
	if unread && len(offer.packages) > 0 || len(offer.zips) > 0 {
		if done, err = c.try(ctx, offer, unread); err != nil {
			return err
		}
	}
	if !done {
		if err := c.initPlainly(ctx, offer); err != nil {
			return err
		}
	}
	if err := c.keep(ctx, offer); err != nil {
		c.say("the providers were not stored: %v", err)
	}
	c.markUnstorable(pins)
	c.stamp = c.describe()
	return c.restorePlanned()
}

// reset removes what an earlier init installed, with the plugin cache that it links to.
func (c *Cache) reset() error {
	err := errors.Join(os.RemoveAll(c.installed("")), c.Close())
	for _, dir := range []string{pluginsDir, mirrorDir, tempDir, caughtDir} {
		err = errors.Join(err, os.MkdirAll(c.own(dir), 0o700))
	}
	if err != nil {
		return fmt.Errorf("preparing the provider store: %w", err)
	}
	return nil
}

// initPlainly runs init as by hand, in a directory that has the stored packages already.
// The engine replaces the link to one that is damaged, and never writes through it.
func (c *Cache) initPlainly(ctx context.Context, o offer) error {
	if err := linkAll(o.packages, c.installed("")); err != nil {
		return err
	}
	return c.run(ctx, Attempt{})
}

func (c *Cache) run(ctx context.Context, a Attempt) error {
	defer catch(c.own(tempDir), c.own(caughtDir))()
	a.Env = map[string]string{"TF_PLUGIN_CACHE_DIR": c.own(pluginsDir), "TMPDIR": c.own(tempDir)}
	return c.init(ctx, a)
}
