package pipeline

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// UploadPrefix holds working trees. It is under runs/, so they expire as plans and logs do.
const UploadPrefix = "runs/uploads/"

var uploadID = regexp.MustCompile(`^[A-Z2-7]{26}$`)

// TreeUploadKey locates a working tree. The uploader is part of the key, so
// its id is of no use to anyone else.
func TreeUploadKey(uploader, repository, id string) string {
	owner := sha256.Sum256(fmt.Appendf(nil, "%q %q", uploader, repository))
	return fmt.Sprintf("%s%s-%x.tar.gz", UploadPrefix, id, owner[:16])
}

// UploadTree returns a link at which to PUT a working tree, and the id by which a preview names it.
func (p *Pipeline) UploadTree(ctx context.Context, actor Actor, repository string) (id, link string, err error) {
	if repository, err = p.ResolveRepository(ctx, actor, repository); err != nil {
		return "", "", err
	}
	if err := p.mayUpload(actor, repository); err != nil {
		return "", "", err
	}
	id = rand.Text()[:26]
	link, err = p.Objects.Link(ctx, http.MethodPut, TreeUploadKey(actor.Name, repository, id), LinkLife)
	return id, link, err
}

func (p *Pipeline) mayUpload(actor Actor, repository string) error {
	if err := p.require(actor, deployment.Planner, repository, ""); err != nil || !p.deploys(repository) {
		return err
	}
	if settings, _ := p.Config.Repository(repository); !p.Previews(settings) {
		return Refuse(Forbidden, "this deployment does not plan unmerged code of %s: its operator can set previews: true", repository)
	}
	return nil
}

// permitUpload says why a request cannot have the working tree that it names, if it names one.
func (p *Pipeline) permitUpload(ctx context.Context, actor Actor, r run.Request, origin run.Origin) error {
	switch {
	case r.Upload == "":
		return nil
	case r.Kind != run.Preview || origin.Pull != nil:
		return Refuse(Invalid, "an uploaded working tree can only be previewed: merge it to deploy it")
	case r.Commit != "" && r.Dir == "":
		return Refuse(Invalid, "a preview is of a commit or of an upload, and not of both")
	case !uploadID.MatchString(r.Upload):
		return Refuse(Invalid, "upload must be an id from POST /uploads")
	}
	if err := p.mayUpload(actor, r.Repository); err != nil {
		return err
	}
	tree, err := p.Objects.Open(ctx, TreeUploadKey(actor.Name, r.Repository, r.Upload))
	if errors.Is(err, store.ErrNotFound) {
		return Refuse(NotFound, "%s has no such upload: it has expired or is someone else's, so run `stepform plan` again", actor.Name)
	} else if err != nil {
		return err
	}
	defer tree.Close()
	// A signed link cannot bound what is sent to it.
	size, err := io.Copy(io.Discard, io.LimitReader(tree, job.MaxUpload+1))
	if size > job.MaxUpload {
		return Refuse(Invalid, "the upload is over the limit of %d MiB", job.MaxUpload>>20)
	}
	return err
}

// confineUpload blocks the stacks through which an upload would reach a kept
// state, or outputs, that its uploader may not see. Unlike a pull request, an
// upload takes no right to push. What a stack already depends on stays open to it.
func (p *Pipeline) confineUpload(r run.Run, ledgers map[string]run.Ledger, stacks []run.Stack) {
	if r.Request.Upload == "" || r.Teams == nil {
		return
	}
	owners := map[string]string{}
	for name, ledger := range ledgers {
		// A stack that has moved leaves its old ledger behind.
		if id := ledger.StateID(name); owners[id] == "" || ledger.KeptAs != "" {
			owners[id] = name
		}
	}
	hidden := func(name string) bool {
		return name != "" && !p.Sees(Actor{Name: r.Actor, Teams: r.Teams}, r.Request.Repository, name)
	}
	for i := range stacks {
		s := &stacks[i]
		var reached []string
		for _, id := range s.ReadIDs {
			reached = append(reached, owners[id])
		}
		for _, input := range s.Source.Spec.Inputs {
			reached = append(reached, input.Stack)
		}
		reached = slices.DeleteFunc(reached, func(name string) bool { return slices.Contains(ledgers[s.Name()].After, name) })
		reached = append(reached, s.MovedFrom)
		if slices.Sort(reached); !s.Status.Ended() {
			if at := slices.IndexFunc(reached, hidden); at >= 0 {
				s.End(run.Blocked, fmt.Sprintf("it would read the state of %s, for which %s has no role: open a pull request instead", reached[at], r.Actor))
			}
		}
	}
}
