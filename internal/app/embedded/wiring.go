package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy/opa"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/store"
)

// configFile holds the deployment that was last served from the directory.
const configFile = "deployment.json"

// wiring is all that goes by one reading of deployment.yaml. A reload replaces
// it whole, so no request or step sees parts of two.
type wiring struct {
	access  *access.Authorizer
	control *control.Control
	service *service.Service
	// saved is the configFile that it was read from, if it was.
	saved fs.FileInfo
	// served is true for the server's own, which it keeps up to date.
	served bool
}

func (d *data) wired() *wiring { return d.wiring.Load() }

// config is nil where no deployment has been served.
func (d *data) config() *deployment.Config { return d.wired().access.Config }

func (d *data) wire(config *deployment.Config, saved fs.FileInfo) *wiring {
	w := &wiring{access: &access.Authorizer{Config: config, Embedded: true}, saved: saved}
	w.control = control.New(d.db, w.access, nil)
	w.service = &service.Service{DB: d.db, Access: w.access, Control: w.control, Secrets: awsutil.NewSecrets().Resolve}
	w.service.URL = func(ctx context.Context) (string, error) {
		return store.Get[string](ctx, d.db.Records, records.AddressKey)
	}
	w.control.Steps.Landed, w.control.Steps.Neighbours = w.service.Landed, d.neighbours
	return w
}

// equip adds what only a process with the engine has.
func (h *Host) equip(w *wiring) *wiring {
	w.control.Steps.Machine, w.control.Rehash = machine{h.engine}, h.lookAgain
	// The mandatory policies are read for each plan, since any process on the directory may be the one to review it.
	w.control.Steps.Judge = steps.Judge{Evaluate: opa.Evaluate, Mandatory: discover.MandatoryPolicies}
	w.service.Forget, w.service.ExpectJob = h.engine.Forget, func() { h.driver.runners.expect(h) }
	return w
}

// readSaved returns the deployment that was last served, or nil if there is none or it is still the known one.
func (d *data) readSaved(known fs.FileInfo) (config *deployment.Config, info fs.FileInfo, err error) {
	path := filepath.Join(d.dir, configFile)
	info, err = os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && os.SameFile(info, known) && info.ModTime().Equal(known.ModTime()) {
		return nil, nil, nil
	}
	raw, err := os.ReadFile(path)
	if config = new(deployment.Config); err == nil {
		err = json.Unmarshal(raw, config)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return config, info, nil
}

// latest follows the server's reloads. A command beside it runs its steps too, and may wait for hours.
func (h *Host) latest() (*wiring, error) {
	w := h.wired()
	if w.served {
		return w, nil
	}
	config, info, err := h.readSaved(w.saved)
	if config == nil {
		return w, err
	}
	if w.access.Config == nil {
		h.db.Deploy(config.Repositories)
	} else {
		config, _ = live(w.access.Config, config)
	}
	h.wiring.CompareAndSwap(w, h.equip(h.wire(config, info)))
	return h.wired(), nil
}
