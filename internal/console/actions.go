package console

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

type runActions struct{ *visit }

// decide takes the plans named on the button that was pressed. Unlike the API, it
// has no way to say "whatever waits now".
func (v runActions) decide() error {
	approved, rejected := strings.Fields(v.r.PostForm.Get("approve")), strings.Fields(v.r.PostForm.Get("reject"))
	waived := strings.Fields(v.r.PostForm.Get("waive"))
	if lo.Count([]bool{len(approved) > 0, len(waived) > 0, len(rejected) > 0}, true) != 1 {
		return access.Refuse(access.Invalid, "the form must name plans either to approve or to reject, or a denial to waive")
	}
	ids := lo.Uniq(slices.Concat(approved, waived, rejected))
	items, err := v.named(ids)
	if err != nil {
		return err
	}
	id := v.r.PathValue("run")
	answer := approval.Decision{Actor: v.actor.Name, Approve: len(rejected) == 0, Waiver: len(waived) > 0, Comment: v.comment()}
	refusal := v.forms().Answer(v.ctx, id, link.Refs(items), answer)
	if !access.IsRefusal(refusal) {
		return v.then(doneURL(id, link.Stacks(items)...), refusal)
	}
	// The page tells where the plans stand now, whoever got there first.
	if items, err = v.named(ids); err != nil {
		return err
	}
	m, draft := v.explain(refusal), v.unsent()
	m.Title = link.Unheard(items, answer)
	var plans []view.Link
	for _, it := range text.First(items, stacksInPage) {
		if it.Stack.Kind != run.Deploy {
			continue
		}
		line, next, err := v.fate(it)
		if err != nil {
			return err
		}
		plans, draft.Forms = append(plans, line), lo.Uniq(append(draft.Forms, decideURL(next)))
	}
	return v.unheard(m, plans, draft)
}

func (v runActions) comment() string {
	return link.Comment(v.param("comment"))
}

// named pairs what planID has made with the stacks as they are now.
func (v runActions) named(ids []string) (items []link.Item, _ error) {
	r, stacks, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		parts := strings.SplitN(id, ":", 3)
		// A preview has one plan, which is not saved and so has no digest.
		if len(parts) < 3 || parts[2] == "" && r.Request.Kind != run.Preview {
			return nil, access.Refuse(access.Invalid, "the form names a plan without its digest")
		}
		s, err := byIndex(stacks, parts[0])
		if err != nil {
			return nil, err
		}
		passed, err := strconv.ParseUint(parts[1], 10, 16)
		if err != nil {
			return nil, access.Refuse(access.Invalid, "the form names a plan without its gate")
		}
		items = append(items, link.Item{RequestedPlan: link.RequestedPlan{Index: s.Index, Digest: parts[2], Stage: int(passed), Round: s.Round}, Stack: s})
	}
	return items, nil
}

func decideURL(id string) string { return runURL(id, "") + "/decide" }

// doneURL is a run's page after an action, with what became of the stacks that were decided on.
// It has no button that acts, since the second of two taps can land on it.
func doneURL(id string, stacks ...run.Stack) string {
	indexes := lo.Map(stacks, func(s run.Stack, _ int) string { return strconv.Itoa(s.Index) })
	return runURL(id, "") + "?done=" + cmp.Or(strings.Join(indexes, "."), "run")
}

func (v runActions) waiveScripts() error {
	r, stacks, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return err
	}
	s, err := byIndex(stacks, v.param("index"))
	if err != nil {
		return err
	}
	return v.then(doneURL(r.ID)+"&stack="+url.QueryEscape(s.Name()), v.forms().WaiveScripts(v.ctx, s, v.param("failed"), v.comment()))
}

func byIndex(stacks []run.Stack, index string) (run.Stack, error) {
	i := slices.IndexFunc(stacks, func(s run.Stack) bool { return strconv.Itoa(s.Index) == index })
	if i < 0 {
		return run.Stack{}, access.Refuse(access.Forbidden, "the form names a stack that this run lacks, or on which you have no role")
	}
	return stacks[i], nil
}

// chosen returns the run's id, and the name of the form's stack if it has one.
func (v runActions) chosen() (id string, names []string, err error) {
	r, stacks, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil || !v.r.Form.Has("index") {
		return r.ID, nil, err
	}
	s, err := byIndex(stacks, v.param("index"))
	return r.ID, []string{s.Name()}, err
}

func (v runActions) cancel() error {
	id, names, err := v.chosen()
	if err != nil {
		return err
	}
	if err = v.Control.Cancel(v.ctx, v.actor, id, names); access.IsRefusal(err) && v.hasCanceled(id, names) {
		err = nil
	}
	return v.then(doneURL(id), err)
}

// hasCanceled reports whether the run or its named stack has ended through the actor's earlier cancel.
func (v runActions) hasCanceled(id string, names []string) bool {
	r, stacks, err := v.Control.Open(v.ctx, v.actor, id, names)
	return err == nil && (r.CanceledBy == v.actor.Name || len(names) > 0 && stacks[0].CanceledBy == v.actor.Name)
}

func (v runActions) retry() error {
	id, names, err := v.chosen()
	if err != nil {
		return err
	}
	r, err := v.Control.Retry(v.ctx, v.actor, id, names, false)
	return v.then(runURL(r.ID, ""), err)
}

func (v runActions) submit() error {
	request := run.Request{
		Repository: v.param("repository"), Kind: run.Kind(v.param("kind")), Stacks: v.list("stacks"),
		Dependants: v.param("dependants") != "", Targets: v.list("targets"), Replace: v.list("replace"),
	}
	if v.param("all") != "" {
		request.Select = run.All
	}
	return v.start(request)
}

func (v *visit) start(request run.Request) error {
	r, err := v.Control.Submit(v.ctx, v.actor, request, run.Origin{})
	return v.then(runURL(r.ID, ""), err)
}

// list reads a field that has one item on each line.
func (v runActions) list(name string) []string {
	lines := strings.Split(v.param(name), "\n")
	return lo.Compact(lo.Map(lines, func(line string, _ int) string { return strings.TrimSpace(line) }))
}
