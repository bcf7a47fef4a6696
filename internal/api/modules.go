package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/stepform/stepform/internal/registry"
)

// Modules lists the modules that the caller may read.
type Modules struct {
	Modules []registry.Summary `json:"modules"`
}

// ModuleVersion names a version of a module.
type ModuleVersion struct {
	// Module is NAMESPACE/NAME/SYSTEM.
	Module  string `json:"module"`
	Version string `json:"version"`
}

// ModuleUpload says where to PUT a module, as a .tar.gz of plain files.
type ModuleUpload struct {
	Upload string `json:"upload"`
	URL    string `json:"url"`
}

// ModulePublish makes a version of an upload.
type ModulePublish struct {
	ModuleVersion
	Upload string `json:"upload"`
}

func moduleRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	return []route{
		newRoute(get, "/modules", "List the modules that the caller may read", nil, (*call).modules),
		newRoute(get, "/modules/show", "Show a module's versions, and describe one", []string{"module", "module_version"}, (*call).module),
		newRoute(post, "/modules/upload", "Get a link to PUT a module's archive at", nil, (*call).uploadModule),
		newRoute(post, "/modules/publish", "Make an upload a version, which never changes", nil, (*call).publishModule),
	}
}

func (c *call) registry() registry.Registry { return registry.Registry{Pipeline: c.Pipeline} }

func (c *call) modules(ctx context.Context, _ none) (Modules, error) {
	all, err := c.registry().List(ctx, c.actor)
	return Modules{Modules: list(all)}, err
}

func (c *call) module(ctx context.Context, _ none) (registry.Detail, error) {
	return c.registry().Show(ctx, c.actor, c.request.Host, c.query.Get("module"), c.query.Get("module_version"))
}

func (c *call) uploadModule(ctx context.Context, in ModuleVersion) (ModuleUpload, error) {
	id, link, err := c.registry().Upload(ctx, c.actor, in.Module, in.Version)
	return ModuleUpload{Upload: id, URL: link}, err
}

func (c *call) publishModule(ctx context.Context, in ModulePublish) (registry.Published, error) {
	return c.registry().Publish(ctx, c.actor, in.Module, in.Version, in.Upload)
}

// Modules lists the modules that the caller may read.
func (c *Client) Modules(ctx context.Context) (Modules, error) {
	return get[Modules](ctx, c, "/modules", nil)
}

// Module describes a version of a module, or its latest when none is given.
func (c *Client) Module(ctx context.Context, v ModuleVersion) (registry.Detail, error) {
	return get[registry.Detail](ctx, c, "/modules/show", url.Values{"module": {v.Module}, "module_version": {v.Version}})
}

// MayPublishModule says why the caller could not publish a version. It stores nothing.
func (c *Client) MayPublishModule(ctx context.Context, v ModuleVersion) error {
	_, err := post[ModuleUpload](ctx, c, "/modules/upload", v)
	return err
}

// PublishModule makes a version of an archive.
func (c *Client) PublishModule(ctx context.Context, v ModuleVersion, archive []byte) (registry.Published, error) {
	upload, err := post[ModuleUpload](ctx, c, "/modules/upload", v)
	if err != nil {
		return registry.Published{}, err
	}
	if _, err := c.follow(ctx, http.MethodPut, upload.URL, archive); err != nil {
		return registry.Published{}, fmt.Errorf("uploading the module: %w", err)
	}
	return post[registry.Published](ctx, c, "/modules/publish", ModulePublish{ModuleVersion: v, Upload: upload.Upload})
}
