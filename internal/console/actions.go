package console

import (
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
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
	r, stacks, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return err
	}
	stacks = v.seen(stacks)
	var plans []run.PlanRef
	for _, id := range slices.Concat(approved, waived, rejected) {
		parts := strings.SplitN(id, ":", 3)
		// A preview has one plan, which is not saved and so has no digest.
		if len(parts) < 3 || parts[2] == "" && r.Request.Kind != run.Preview {
			return access.Refuse(access.Invalid, "the form names a plan without its digest")
		}
		s, err := byIndex(stacks, parts[0])
		if err != nil {
			return err
		}
		passed, err := strconv.ParseUint(parts[1], 10, 16)
		if err != nil {
			return access.Refuse(access.Invalid, "the form names a plan without its gate")
		}
		if s.Gate != nil && s.Plan.Digest == parts[2] && s.Gate.Passed != int(passed) {
			return access.Refuse(access.Conflict, "%s has passed that gate since the page was shown", s.Name())
		}
		plans = append(plans, run.PlanRef{Stack: s.Name(), Digest: parts[2], Gate: int(passed) + 1})
	}
	comment := strings.TrimSpace(strings.ReplaceAll(v.param("comment"), "\r\n", "\n"))
	if len(waived) > 0 {
		return v.then(runURL(r.ID, ""), v.Control.Waive(v.ctx, v.actor, r.ID, plans, comment))
	}
	return v.then(runURL(r.ID, ""), v.Control.Decide(v.ctx, v.actor, r.ID, len(approved) > 0, plans, comment))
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
	s, err := byIndex(v.seen(stacks), v.param("index"))
	return r.ID, []string{s.Name()}, err
}

func (v runActions) cancel() error {
	id, names, err := v.chosen()
	if err != nil {
		return err
	}
	return v.then(runURL(id, ""), v.Control.Cancel(v.ctx, v.actor, id, names))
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
