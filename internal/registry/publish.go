package registry

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/registry/modulefiles"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// uploadKey is among the uploads that the pipeline prunes.
func uploadKey(name, id string) string { return pipeline.UploadPrefix + "modules/" + name + "/" + id }

// Published is the answer to an upload.
type Published struct {
	Module string `json:"module"`
	Version
	// Created is false when the version was there already, with the same files.
	Created bool `json:"created"`
}

// permit returns the module's name and the version in their plain forms.
func (r Registry) permit(actor pipeline.Actor, name, version string) (string, string, error) {
	m, err := r.open(actor, name)
	plain, ok := deployment.ModuleVersion(strings.TrimSpace(version))
	switch {
	case err != nil:
	case !actor.Admin && !m.PublishedBy(actor.Teams):
		err = pipeline.Refuse(pipeline.Forbidden, "%s is in no team that may publish %s", actor.Name, m.Name)
	case !ok:
		err = pipeline.Refuse(pipeline.Invalid, "%.100q is not a version such as 1.2.0 or 1.2.0-beta.1", version)
	}
	return m.Name, plain, err
}

// Upload returns an id for Publish, and a link to PUT the archive at.
func (r Registry) Upload(ctx context.Context, actor pipeline.Actor, name, version string) (id, link string, err error) {
	if name, _, err = r.permit(actor, name, version); err != nil {
		return "", "", err
	}
	id = rand.Text()
	link, err = r.Pipeline.Objects.Link(ctx, http.MethodPut, uploadKey(name, id), pipeline.LinkLife)
	return id, link, err
}

// Publish makes a version of an upload.
func (r Registry) Publish(ctx context.Context, actor pipeline.Actor, name, version, upload string) (Published, error) {
	name, version, err := r.permit(actor, name, version)
	if err != nil {
		return Published{}, err
	}
	if upload == "" || len(upload) > 64 || strings.Trim(upload, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
		return Published{}, pipeline.Refuse(pipeline.Invalid, "that is not the id of an upload")
	}
	return r.publish(ctx, actor, name, Version{Version: version}, uploadKey(name, upload))
}

// publish may be repeated. A fault of the archive, or a version that has other files, is a Refusal.
func (r Registry) publish(ctx context.Context, actor pipeline.Actor, name string, v Version, key string) (Published, error) {
	p, out := r.Pipeline, Published{Module: name}
	files, manual, err := r.examine(ctx, key)
	if err != nil {
		return out, refuseInvalid(err)
	}
	v.Digest, v.Published, v.Actor = files.Digest(), p.Now(), actor.Name
	record, err := store.GetOrZero[stored](ctx, p.Records, versionKey(name, v.Version))
	if err != nil {
		return out, err
	}
	if record.Digest == "" {
		if err := r.keep(ctx, name, v, files, manual); err != nil {
			return out, refuseInvalid(err)
		}
		record, err = store.Upsert(ctx, p.Records, versionKey(name, v.Version), func(s *stored) error {
			if out.Created = s.Digest == ""; !out.Created {
				return store.ErrKeep
			}
			*s = stored{Version: v, Channel: actor.Channel}
			return nil
		})
		if err != nil {
			return out, err
		}
	}
	if out.Version = record.Version; !record.Listed {
		if err := r.list(ctx, name, record); err != nil {
			return out, err
		}
	}
	if record.Digest != v.Digest {
		return out, errTaken(name, v.Version)
	}
	return out, nil
}

func errTaken(name, version string) error {
	return pipeline.Refuse(pipeline.Conflict, "%s %s has been published with other files, and a version never changes: publish a new one", name, version)
}

// Accepts says why a module would refuse these files as that version, for a dry
// run. Digests has the digest of each version that it has.
func Accepts(name string, digests map[string]string, version string, files modulefiles.Files) error {
	plain, _ := deployment.ModuleVersion(strings.TrimSpace(version))
	if digest, taken := digests[plain]; taken && digest != files.Digest() {
		return errTaken(name, plain)
	}
	_, err := describe(files)
	return err
}

func refuseInvalid(err error) error {
	if invalid, ok := errors.AsType[modulefiles.Invalid](err); ok {
		return pipeline.Refuse(pipeline.Invalid, "%s", invalid)
	}
	return err
}

func (r Registry) examine(ctx context.Context, key string) (modulefiles.Files, Manual, error) {
	body, err := r.Pipeline.Objects.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, Manual{}, pipeline.Refuse(pipeline.NotFound, "nothing has been uploaded with that id")
	} else if err != nil {
		return nil, Manual{}, err
	}
	defer body.Close()
	files, err := modulefiles.Read(body)
	if err != nil {
		return nil, Manual{}, err
	}
	manual, err := describe(files)
	return files, manual, err
}

func (r Registry) keep(ctx context.Context, name string, v Version, files modulefiles.Files, manual Manual) error {
	packed, err := files.Pack()
	if err != nil {
		return err
	}
	described, err := json.Marshal(manual)
	if err != nil {
		return err
	} else if len(described) > maxManual {
		return modulefiles.Invalidf("the module's README, inputs and outputs take more than %d MiB to describe", maxManual>>20)
	}
	return errors.Join(
		r.Pipeline.Objects.Put(ctx, v.object(name, archiveExtension), packed),
		r.Pipeline.Objects.Put(ctx, v.object(name, manualExtension), described))
}

// list has a version served, once the audit trail has it.
func (r Registry) list(ctx context.Context, name string, s stored) error {
	p, v := r.Pipeline, s.Version
	event := run.Event{Time: v.Published, Actor: v.Actor, Channel: s.Channel, Digest: v.Digest, Detail: name + " " + v.Version}
	if v.Tag != "" {
		m, _ := p.Config.Module(name)
		event.Repository, event.Detail = m.Repository, fmt.Sprintf("%s, from the tag %s at %s", event.Detail, v.Tag, v.Commit)
	}
	if err := p.RecordPublished(ctx, event); err != nil {
		return err
	}
	_, err := store.Upsert(ctx, p.Records, summaryKey(name), func(summary *Summary) error {
		if !outranks(v.Version, summary.Latest) {
			return store.ErrKeep
		}
		*summary = Summary{Name: name, Latest: v.Version, Published: v.Published}
		return nil
	})
	if err == nil {
		_, err = store.Update(ctx, p.Records, versionKey(name, v.Version), func(s *stored) error { s.Listed = true; return nil })
	}
	return err
}
