// Package registry keeps a deployment's modules, and serves them by Terraform's
// module registry protocol.
//
// A version is one record, which is created by a conditional write and names
// objects by their content. Nothing is served from where it was uploaded, so
// neither a tag that moves nor a link that is used twice can change it.
package registry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"golang.org/x/mod/semver"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

type Registry struct {
	DB     *records.DB
	Access *access.Authorizer
}

type Version struct {
	Version string `json:"version"`
	// Digest is a hash of its files' names, modes and content.
	Digest    string    `json:"digest"`
	Published time.Time `json:"published"`
	Actor     string    `json:"actor"`
	// Tag and Commit are absent from a version that was uploaded.
	Tag    string `json:"tag,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// stored is a version's record. Format 1 may have left one that is not Listed, which was never published.
type stored struct {
	Version
	Listed bool `json:"listed,omitempty"`
}

type Summary struct {
	// Name is NAMESPACE/NAME/SYSTEM.
	Name string `json:"name"`
	// Latest is the highest version, and a pre-release only if there is no other.
	Latest    string    `json:"latest,omitempty"`
	Published time.Time `json:"published,omitzero"`
}

func (v Version) object(name, extension string) string {
	return "modules/" + name + "/" + strings.TrimPrefix(v.Digest, "sha256:") + extension
}

const (
	archiveExtension = ".tar.gz"
	manualExtension  = ".json"
)

func compare(a, b string) int { return semver.Compare("v"+a, "v"+b) }

// outranks reports whether version a is a better latest than b, which may be empty.
func outranks(a, b string) bool {
	if early, otherEarly := strings.Contains(a, "-"), strings.Contains(b, "-"); b != "" && early != otherEarly {
		return otherEarly
	}
	return compare(a, b) > 0
}

// cleanName also takes a module's whole source, with its host.
func cleanName(name string) string {
	parts := strings.Split(strings.ToLower(strings.Trim(name, " \t/")), "/")
	if len(parts) == 4 && strings.Contains(parts[0], ".") {
		parts = parts[1:]
	}
	return strings.Join(parts, "/")
}

func reads(actor access.Actor, m deployment.Module) bool {
	return actor.Admin || m.ReadBy(actor.Teams)
}

// ReadsAny reports whether the registry has anything for the actor.
func (r Registry) ReadsAny(actor access.Actor) bool {
	config := r.Access.Config
	return config != nil && slices.ContainsFunc(config.Registry, func(m deployment.Module) bool { return reads(actor, m) })
}

// open answers alike for a module that does not exist and one that the actor may not read.
func (r Registry) open(actor access.Actor, name string) (deployment.Module, error) {
	if r.Access.Config == nil {
		return deployment.Module{}, access.Refuse(access.NotFound, "modules are kept by a deployment: name one with --server or STEPFORM_SERVER")
	}
	m, ok := r.Access.Config.Module(cleanName(name))
	if !ok || !reads(actor, m) {
		return m, access.Refuse(access.NotFound,
			"there is no module %.200q that %s may read: a name is NAMESPACE/NAME/SYSTEM, as declared under registry in deployment.yaml", name, actor.Name)
	}
	return m, nil
}

// List returns the modules that the actor may read, by name.
func (r Registry) List(ctx context.Context, actor access.Actor) ([]Summary, error) {
	if !r.ReadsAny(actor) {
		return nil, nil
	}
	all, err := store.List[Summary](ctx, r.DB.Records, records.All(records.ModuleKey("")))
	for _, m := range r.Access.Config.Registry {
		all = append(all, Summary{Name: m.Name})
	}
	slices.SortStableFunc(all, func(a, b Summary) int { return cmp.Compare(a.Name, b.Name) })
	all = slices.CompactFunc(all, func(a, b Summary) bool { return a.Name == b.Name })
	return slices.DeleteFunc(all, func(s Summary) bool {
		m, ok := r.Access.Config.Module(s.Name)
		return !ok || !reads(actor, m)
	}), err
}

// versions lists a module's, highest first.
func (r Registry) versions(ctx context.Context, name string) ([]Version, error) {
	all, err := store.List[stored](ctx, r.DB.Records, records.All(records.ModuleVersionKey(name, "")))
	versions := lo.FilterMap(all, func(v stored, _ int) (Version, bool) { return v.Version, v.Listed })
	slices.SortFunc(versions, func(a, b Version) int { return compare(b.Version, a.Version) })
	return versions, err
}

func (r Registry) version(ctx context.Context, name, version string) (Version, error) {
	if plain, ok := deployment.ModuleVersion(version); ok {
		v, err := store.Get[stored](ctx, r.DB.Records, records.ModuleVersionKey(name, plain))
		if v.Listed || err != nil && !errors.Is(err, store.ErrNotFound) {
			return v.Version, err
		}
	}
	return Version{}, access.Refuse(access.NotFound, "%s has no version %.100q", name, version)
}
