package api

import (
	"context"
	"net/url"
	"time"

	"github.com/stepform/stepform/internal/registry"
)

// Modules lists the modules that the caller may read.
type Modules struct {
	Modules []RegistrySummary `json:"modules"`
}

// ModuleVersion names a version of a module.
type ModuleVersion struct {
	// Module is NAMESPACE/NAME/SYSTEM.
	Module  string `json:"module"`
	Version string `json:"version"`
}

// ModuleUpload says where to PUT a module, as a .tar.gz of plain files.
type ModuleUpload Upload

// ModulePublish makes a version of an upload.
type ModulePublish struct {
	ModuleVersion
	Upload string `json:"upload"`
}

// RegistrySummary is a module in a list.
type RegistrySummary struct {
	// Name is NAMESPACE/NAME/SYSTEM.
	Name string `json:"name"`
	// Latest is the highest version, and a pre-release only if there is no other.
	Latest    string    `json:"latest,omitempty"`
	Published time.Time `json:"published,omitzero"`
}

// RegistryDetail is a module, and one of its versions.
type RegistryDetail struct {
	Name string `json:"name"`
	// Source is what a module block says.
	Source string `json:"source"`
	// Versions are highest first.
	Versions []RegistryVersion `json:"versions"`
	// Shown is the version that Usage and the manual are of. It is absent while there is none.
	Shown *RegistryVersion `json:"shown,omitempty"`
	Usage string           `json:"usage,omitempty"`
	// Readme is Markdown, as its author wrote it.
	Readme   string            `json:"readme,omitempty"`
	Inputs   []RegistryInput   `json:"inputs"`
	Outputs  []RegistryOutput  `json:"outputs"`
	UsedBy   []RegistryUse     `json:"used_by"`
	Problems []RegistryProblem `json:"problems"`
}

// RegistryVersion is a published version of a module.
type RegistryVersion struct {
	Version string `json:"version"`
	// Digest is a hash of its files' names, modes and content.
	Digest    string    `json:"digest"`
	Published time.Time `json:"published"`
	Actor     string    `json:"actor"`
	// Tag and Commit are absent from a version that was uploaded.
	Tag    string `json:"tag,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// RegistryInput is a variable. Type and Default are as written, and a sensitive default is left out.
type RegistryInput struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Type        string `json:"type,omitempty"`
	Default     string `json:"default,omitempty"`
	Required    bool   `json:"required,omitempty"`
	Sensitive   bool   `json:"sensitive,omitempty"`
}

// RegistryOutput is an output.
type RegistryOutput struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Sensitive   bool   `json:"sensitive,omitempty"`
}

// RegistryUse is a stack that calls a module, as last applied.
type RegistryUse struct {
	Repository string `json:"repository"`
	Stack      string `json:"stack"`
	Constraint string `json:"constraint,omitempty"`
}

// RegistryProblem is why a tag did not become a version.
type RegistryProblem struct {
	Module  string `json:"module"`
	Tag     string `json:"tag"`
	Commit  string `json:"commit"`
	Problem string `json:"problem"`
}

// RegistryPublished is the answer to an upload.
type RegistryPublished struct {
	Module string `json:"module"`
	RegistryVersion
	// Created is false when the version was there already, with the same files.
	Created bool `json:"created"`
}

func (c *call) registry() registry.Registry { return registry.Registry{DB: c.DB, Access: c.Access} }

func (c *call) modules(ctx context.Context, _ none) (Modules, error) {
	all, err := c.registry().List(ctx, c.actor)
	return Modules{Modules: each(all, func(m registry.Summary) RegistrySummary { return RegistrySummary(m) })}, err
}

func (c *call) module(ctx context.Context, _ none) (RegistryDetail, error) {
	d, err := c.registry().Show(ctx, c.actor, c.request.Host, c.query.Get("module"), c.query.Get("module_version"))
	return RegistryDetail{
		Name: d.Name, Source: d.Source, Shown: (*RegistryVersion)(d.Shown), Usage: d.Usage, Readme: d.Readme,
		Versions: each(d.Versions, func(v registry.Version) RegistryVersion { return RegistryVersion(v) }),
		Inputs:   each(d.Inputs, func(i registry.Input) RegistryInput { return RegistryInput(i) }),
		Outputs:  each(d.Outputs, func(o registry.Output) RegistryOutput { return RegistryOutput(o) }),
		UsedBy:   each(d.UsedBy, func(u registry.Use) RegistryUse { return RegistryUse(u) }),
		Problems: each(d.Problems, func(p registry.Problem) RegistryProblem { return RegistryProblem(p) }),
	}, err
}

func (c *call) uploadModule(ctx context.Context, in ModuleVersion) (ModuleUpload, error) {
	id, link, err := c.registry().Upload(ctx, c.actor, in.Module, in.Version)
	return ModuleUpload{Upload: id, URL: link}, err
}

func (c *call) publishModule(ctx context.Context, in ModulePublish) (RegistryPublished, error) {
	p, err := c.registry().Publish(ctx, c.actor, in.Module, in.Version, in.Upload)
	return RegistryPublished{Module: p.Module, RegistryVersion: RegistryVersion(p.Version), Created: p.Created}, err
}

func (c *Client) Modules(ctx context.Context) (Modules, error) {
	return get[Modules](ctx, c, "/modules", nil)
}

// Module describes a version of a module, or its latest when none is given.
func (c *Client) Module(ctx context.Context, v ModuleVersion) (RegistryDetail, error) {
	return get[RegistryDetail](ctx, c, "/modules/show", url.Values{"module": {v.Module}, "module_version": {v.Version}})
}

// MayPublishModule says why the caller could not publish a version. It stores nothing.
func (c *Client) MayPublishModule(ctx context.Context, v ModuleVersion) error {
	_, err := post[ModuleUpload](ctx, c, "/modules/upload", v)
	return err
}

func (c *Client) PublishModule(ctx context.Context, v ModuleVersion, archive []byte) (RegistryPublished, error) {
	id, err := upload(ctx, c, "/modules/upload", v, "module", archive)
	if err != nil {
		return RegistryPublished{}, err
	}
	return post[RegistryPublished](ctx, c, "/modules/publish", ModulePublish{ModuleVersion: v, Upload: id})
}
