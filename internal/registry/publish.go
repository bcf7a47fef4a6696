package registry

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

// uploadKey is among the uploads that the pipeline prunes.
func uploadKey(name, id string) string { return records.UploadPrefix + "modules/" + name + "/" + id }

// Published is the answer to an upload.
type Published struct {
	Module string
	Version
	// Created is false when the version was there already, with the same files.
	Created bool
}

// permit returns the module's name and the version in their plain forms.
func (r Registry) permit(actor access.Actor, name, version string) (string, string, error) {
	m, err := r.open(actor, name)
	plain, ok := deployment.ModuleVersion(strings.TrimSpace(version))
	switch {
	case err != nil:
	case !actor.Admin && !m.PublishedBy(actor.Teams):
		err = access.Refuse(access.Forbidden, "%s is in no team that may publish %s", actor.Name, m.Name)
	case !ok:
		err = access.Refuse(access.Invalid, "%.100q is not a version such as 1.2.0 or 1.2.0-beta.1", version)
	}
	return m.Name, plain, err
}

// Upload returns an id for Publish, and a link to PUT the archive at.
func (r Registry) Upload(ctx context.Context, actor access.Actor, name, version string) (id, link string, err error) {
	if name, _, err = r.permit(actor, name, version); err != nil {
		return "", "", err
	}
	id = rand.Text()
	link, err = r.DB.Objects.Link(ctx, http.MethodPut, uploadKey(name, id), records.LinkLife)
	return id, link, err
}

func (r Registry) Publish(ctx context.Context, actor access.Actor, name, version, upload string) (Published, error) {
	name, version, err := r.permit(actor, name, version)
	if err != nil {
		return Published{}, err
	}
	if upload == "" || len(upload) > 64 || strings.Trim(upload, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
		return Published{}, access.Refuse(access.Invalid, "that is not the id of an upload")
	}
	return r.publish(ctx, actor, name, Version{Version: version}, uploadKey(name, upload))
}

// publish may be repeated. A fault of the archive, or a version that has other files, is a Refusal.
func (r Registry) publish(ctx context.Context, actor access.Actor, name string, v Version, key string) (Published, error) {
	files, manual, err := r.examine(ctx, key)
	if err != nil {
		return Published{}, refuseInvalid(err)
	}
	v.Digest, v.Published, v.Actor = files.Digest(), r.DB.Now(), actor.Name
	record, err := store.GetOrZero[stored](ctx, r.DB.Records, records.ModuleVersionKey(name, v.Version))
	if err == nil && !record.Listed {
		err = r.keep(ctx, name, v, files, manual)
	}
	if err != nil {
		return Published{}, refuseInvalid(err)
	}
	out, err := r.list(ctx, actor, name, v)
	if err == nil && out.Digest != v.Digest {
		err = errTaken(name, v.Version)
	}
	return out, err
}

func errTaken(name, version string) error {
	return access.Refuse(access.Conflict, "%s %s has been published with other files, and a version never changes: publish a new one", name, version)
}

// Accepts says why a module would refuse these files as that version, for a dry
// run. Digests has the digest of each version that it has.
func Accepts(name string, digests map[string]string, version string, files archive.Module) error {
	plain, _ := deployment.ModuleVersion(strings.TrimSpace(version))
	if digest, taken := digests[plain]; taken && digest != files.Digest() {
		return errTaken(name, plain)
	}
	_, err := describe(files)
	return err
}

func refuseInvalid(err error) error {
	if invalid, ok := errors.AsType[archive.Invalid](err); ok {
		return access.Refuse(access.Invalid, "%s", invalid)
	}
	return err
}

func (r Registry) examine(ctx context.Context, key string) (archive.Module, Manual, error) {
	body, err := r.DB.Objects.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, Manual{}, access.Refuse(access.NotFound, "nothing has been uploaded with that id")
	} else if err != nil {
		return nil, Manual{}, err
	}
	defer body.Close()
	files, err := archive.ReadModule(body)
	if err != nil {
		return nil, Manual{}, err
	}
	manual, err := describe(files)
	return files, manual, err
}

func (r Registry) keep(ctx context.Context, name string, v Version, files archive.Module, manual Manual) error {
	packed, err := files.Pack()
	if err != nil {
		return err
	}
	described, err := json.Marshal(manual)
	if err != nil {
		return err
	} else if len(described) > maxManual {
		return archive.Invalidf("the module's README, inputs and outputs take more than %d MiB to describe", maxManual>>20)
	}
	return errors.Join(
		r.DB.Objects.Put(ctx, v.object(name, archiveExtension), packed),
		r.DB.Objects.Put(ctx, v.object(name, manualExtension), described))
}

// list commits a version, unless there is one, and returns the one that there is then.
func (r Registry) list(ctx context.Context, actor access.Actor, name string, v Version) (out Published, err error) {
	event := audit.Event{Action: "publish", Digest: v.Digest, Detail: name + " " + v.Version}
	if v.Tag != "" {
		m, _ := r.Access.Config.Module(name)
		event.Repository, event.Detail = m.Repository, fmt.Sprintf("%s, from the tag %s at %s", event.Detail, v.Tag, v.Commit)
	}
	err = r.DB.Transact(ctx, func(tx records.Tx) error {
		record, err := store.GetOrZero[stored](ctx, tx, records.ModuleVersionKey(name, v.Version))
		if out = (Published{Module: name, Version: record.Version}); err != nil || record.Listed {
			return err
		}
		out.Version, out.Created = v, true
		tx.Put(records.ModuleVersionKey(name, v.Version), stored{Version: v, Listed: true})
		tx.Audit(actor, event)
		summary, err := store.GetOrZero[Summary](ctx, tx, records.ModuleKey(name))
		if outranks(v.Version, summary.Latest) {
			tx.Put(records.ModuleKey(name), Summary{Name: name, Latest: v.Version, Published: v.Published})
		}
		return err
	})
	return out, err
}
