package state

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state/tfstate"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// List returns the instances at the addresses, or all of them.
func (s *Handle) List(ctx context.Context, addresses []string) (Version, []string, error) {
	head, file, err := s.read(ctx, "list", s.head)
	if err != nil {
		return Version{}, nil, err
	}
	listed, err := file.List(addresses...)
	if err != nil {
		return Version{}, nil, s.refusal(err)
	}
	return head.Current, listed, s.auditRead(ctx, "list", head.Current, addresses...)
}

// Show returns an instance without its sensitive values.
func (s *Handle) Show(ctx context.Context, address string) (Version, tfstate.Instance, error) {
	head, file, err := s.read(ctx, "show", s.head)
	if err != nil {
		return Version{}, tfstate.Instance{}, err
	}
	ledger, err := s.store.DB.Ledger(ctx, s.id.Repository, s.name)
	if err != nil {
		return Version{}, tfstate.Instance{}, err
	}
	marked, err := s.schemaMarks(ctx, head.Current, file, ledger)
	if err != nil {
		return Version{}, tfstate.Instance{}, err
	}
	instance, err := file.Show(address, marked, ledger.SecretPaths)
	if err != nil {
		return Version{}, tfstate.Instance{}, s.refusal(err)
	}
	return head.Current, instance, s.auditRead(ctx, "show", head.Current, instance.Address)
}

// schemaMarks trusts a state only after a recent engine's apply has passed over every resource. The release
// in the file does not prove that: a push, a migration and a targeted apply put theirs on what an old one wrote.
func (s *Handle) schemaMarks(ctx context.Context, written Version, file *tfstate.File, ledger run.Ledger) (known tfstate.SchemaMarks, err error) {
	for err == nil && (written.Command == "mv" || written.Command == "rm") {
		written, err = s.version(ctx, written.Number-1)
	}
	if release := file.Release(); err != nil || written.Run == "" || release == "" || !stack.ReleaseSince(release, plan.FirstSchemaMarkingRelease) {
		return known, err
	}
	r, err := s.store.DB.Run(ctx, written.Run)
	if err != nil || r.Request.Kind != run.Deploy || len(r.Request.Targets) > 0 {
		return known, err
	}
	// OpenTofu leaves its data sources unmarked.
	byTerraform := ledger.Engine == engine.Terraform && ledger.Apply != nil && ledger.Apply.Run == written.Run
	return tfstate.SchemaMarks{Resources: true, DataSources: byTerraform}, nil
}

// Readdress writes a version in which what was at from is at to.
func (s *Handle) Readdress(ctx context.Context, from, to string) (Version, []tfstate.Moved, error) {
	head, file, err := s.read(ctx, "mv", s.idle)
	if err != nil {
		return Version{}, nil, err
	}
	moved, err := file.Move(from, to)
	if err != nil {
		return Version{}, nil, s.refusal(err)
	}
	var pairs []string
	for _, m := range moved {
		pairs = append(pairs, m.From+" to "+m.To)
	}
	version, err := s.write(ctx, head.Current, file.Next(), "mv", strings.Join(pairs, ", "), moved...)
	return version, moved, err
}

// Remove writes a version without the instances at the addresses, and returns those.
func (s *Handle) Remove(ctx context.Context, addresses []string) (Version, []string, error) {
	if len(addresses) == 0 {
		return Version{}, nil, access.Refuse(access.Invalid, "name the addresses to remove")
	}
	head, file, err := s.read(ctx, "rm", s.idle)
	if err != nil {
		return Version{}, nil, err
	}
	removed, err := file.Remove(addresses...)
	if err != nil {
		return Version{}, nil, s.refusal(err)
	}
	version, err := s.write(ctx, head.Current, file.Next(), "rm", strings.Join(removed, ", "))
	return version, removed, err
}

func (s *Handle) head(ctx context.Context) (Head, error) { return s.store.Head(ctx, s.id) }

// read returns the current version for a command, or says what to do instead.
func (s *Handle) read(ctx context.Context, command string, get func(context.Context) (Head, error)) (Head, *tfstate.File, error) {
	if s.backend != "" {
		return Head{}, nil, access.Refuse(access.Conflict, "%s keeps its state in its own %s backend: run the engine's own `state %s` in its directory", s.name, s.backend, command)
	}
	head, err := get(ctx)
	if err != nil {
		return head, nil, err
	} else if head.Current.Number == 0 {
		return head, nil, s.none()
	}
	raw, err := store.Read(ctx, s.store.DB.Objects, head.Current.Object)
	if err != nil {
		return head, nil, err
	}
	file, err := tfstate.Read(raw)
	if err == nil {
		return head, file, nil
	}
	name, program := text.ShellQuote(s.name), "terraform"
	if errors.Is(err, plan.ErrEncrypted) {
		err, program = errors.New("OpenTofu has encrypted it"), "tofu"
	}
	instead := fmt.Sprintf("In the stack's directory, save the output of `stepform state pull %s` as terraform.tfstate, and run `%s state %s` there", name, program, command)
	if command == "mv" || command == "rm" {
		instead += fmt.Sprintf(", then `stepform state push %s terraform.tfstate`. A moved or removed block needs none of that", name)
	}
	return head, nil, access.Refuse(access.Conflict, "Stepform cannot read the state of %s: %v. %s", s.name, err, instead)
}

func (s *Handle) none() error {
	return access.Refuse(access.NotFound, "Stepform keeps no state for the stack %s", s.name)
}

func (s *Handle) refusal(err error) error {
	if _, absent := errors.AsType[tfstate.Absent](err); absent {
		return access.Refuse(access.NotFound, "%v: `stepform state list %s` has its addresses", err, text.ShellQuote(s.name))
	}
	return access.Refuse(access.Invalid, "%v", err)
}

func (s *Handle) auditRead(ctx context.Context, command string, v Version, addresses ...string) error {
	detail := strings.Join(append([]string{fmt.Sprintf("version %d", v.Number)}, addresses...), ", ")
	return s.store.DB.Audit(ctx, s.actor, s.event("state-"+command, text.Cut(detail, maxDetail)))
}
