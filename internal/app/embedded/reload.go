package embedded

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/identity"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

const (
	readEvery = 250 * time.Millisecond
	// retryEvery is for a file that was refused, since the fault may be in a policy that it names.
	retryEvery = 10 * time.Second
)

// Source is the deployment.yaml that a server takes up again whenever it changes.
type Source struct {
	File string
	// URL stands in for a url that the file leaves out.
	URL string
}

// live returns as much of next as a running process can take up, and says what needs a restart.
// A repository's id never changes within a process, and whatever names one must wait with it.
func live(running, next *deployment.Config) (_ *deployment.Config, waiting string) {
	entries := func(c *deployment.Config) map[identity.Entry]bool {
		return lo.Associate(c.Repositories, func(r deployment.Repository) (identity.Entry, bool) { return identity.EntryOf(r), true })
	}
	taken := *next
	if !maps.Equal(entries(running), entries(next)) {
		taken = *running
		taken.People, taken.Admins, taken.Access, taken.Provider = next.People, next.Admins, next.Access, next.Provider
		return &taken, "a repository was added, removed, renamed or given another address or branch, which takes a restart: until then only people, admins, access and sign_in are reloaded"
	}
	if taken.URL = running.URL; next.URL != running.URL {
		waiting = "a new url takes a restart: everything else is reloaded"
	}
	return &taken, waiting
}

// changedKeys names the top-level keys that differ.
func changedKeys(before, after *deployment.Config) []string {
	var keys [2]map[string]json.RawMessage
	for i, config := range []*deployment.Config{before, after} {
		raw, _ := json.Marshal(config) // It holds nothing that cannot be encoded.
		_ = json.Unmarshal(raw, &keys[i])
	}
	all := slices.Sorted(maps.Keys(lo.Assign(keys[0], keys[1])))
	return slices.DeleteFunc(all, func(key string) bool { return bytes.Equal(keys[0][key], keys[1][key]) })
}

// watch reloads until ctx ends. It polls, since editors and mounted volumes replace
// a file in many ways, and waits for two equal readings, since half a file can be valid.
func (s *server) watch(ctx context.Context) {
	if info, err := os.Stat(s.Source.File); err != nil || !info.Mode().IsRegular() {
		return
	}
	var last, tried []byte
	var said api.Check
	for retry := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(readEvery):
		}
		raw, err := bounded.ReadFile(s.Source.File, yamlfile.MaxSize)
		settled := bytes.Equal(raw, last)
		if last = raw; !settled || bytes.Equal(raw, tried) && (retry.IsZero() || time.Now().Before(retry)) {
			continue
		}
		waiting := ""
		if err == nil {
			waiting, err = s.reload(ctx, raw)
		}
		check := api.Check{Name: reloadCheck, Status: lo.Ternary(waiting == "", api.CheckOK, api.CheckWarning), Detail: waiting}
		if tried, retry = raw, (time.Time{}); err != nil {
			check.Status, check.Detail = api.CheckFailed, "it was not reloaded, and the earlier settings still hold: "+text.Cut(err.Error(), 4000)
			retry = time.Now().Add(retryEvery)
		}
		if check != said && ctx.Err() == nil {
			said = check
			s.report(ctx, check)
		}
	}
}

const reloadCheck = "deployment.yaml"

// report keeps a reload's trouble in a record, where doctor finds it from any process.
func (s *server) report(ctx context.Context, check api.Check) {
	switch log := s.db.Logger(); check.Status {
	case api.CheckFailed:
		log.Error(s.Source.File + ": " + check.Detail)
	case api.CheckWarning:
		log.Warn(s.Source.File + ": " + check.Detail)
	}
	if err := store.Set(ctx, s.db.Records, records.ReloadKey, check); err != nil {
		s.db.Logger().Error("recording how the reload went", "error", err)
	}
}

// reloadChecks has a line while the running server differs from its file.
func (h *Host) reloadChecks(ctx context.Context) []api.Check {
	check, err := store.GetOrZero[api.Check](ctx, h.db.Records, records.ReloadKey)
	if err != nil || check.Detail == "" || !h.driver.serving.Load() && !served(h.dir) {
		return nil
	}
	return []api.Check{check}
}

func (s *server) reload(ctx context.Context, raw []byte) (waiting string, err error) {
	next, err := deployment.Parse(s.Source.File, raw)
	if err != nil {
		return "", err
	}
	next.URL = cmp.Or(next.URL, s.Source.URL)
	next, waiting = live(s.config(), next)
	changed := strings.Join(changedKeys(s.config(), next), ", ")
	if changed == "" {
		return waiting, nil
	}
	if err := usable(next); err != nil {
		return "", err
	}
	if err := s.takeUp(ctx, next); err != nil {
		return "", fmt.Errorf("saving it in the data directory: %w", err)
	}
	s.work(ctx)
	if err := cmp.Or(s.db.Audit(ctx, access.Itself, audit.Event{Action: "reload", Detail: changed}), s.noteEnvironment(ctx)); err != nil {
		s.db.Logger().Error("recording a reload", "error", err)
	}
	s.db.Logger().Info("reloaded "+s.Source.File, "changed", changed)
	return waiting, nil
}
