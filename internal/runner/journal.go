package runner

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// journal writes the log of a plan or an apply from the engine's events. Progress is written
// as it comes. Diagnostics wait until the command has ended, when more is known of the secrets.
type journal struct {
	*secrecy
	// mu guards the rest, and the tracer while the engine runs.
	mu    sync.Mutex
	ended bool
	// undecided is true while it is not known which outputs of other states are secret. Lines that depend on that are held.
	undecided bool
	held      []engine.Event
	// read has the blocks that the engine has read or written.
	read        map[string]bool
	objects     map[string]*progress
	diagnostics []engine.Diagnostic
	// made has the objects that the engine says it has created.
	made []creation
	// dump is a state that the engine could write nowhere.
	dump []byte
}

// progress is where the engine is with one object.
type progress struct {
	destroying bool
	// provisioners counts those that have started, and withheld is true once the last one's output has been.
	provisioners int
	withheld     bool
}

func (c *secrecy) newJournal() *journal {
	undecided := c.facts.Remote == nil && !c.s.hasSavedPlan() && len(c.tracer.RemoteStates()) > 0
	return &journal{secrecy: c, undecided: undecided, read: map[string]bool{}, objects: map[string]*progress{}}
}

// The plan's summary and the state tell these better, and with their marks.
var toldLater = strings.Fields(`version planned_change resource_drift outputs planned_action_invocation`)

func (j *journal) take(e engine.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.ended, slices.Contains(toldLater, e.Type), e.Type == "change_summary" && j.s.Work.Digest == "":
	case e.State != nil:
		j.dump = e.State
	case e.Diagnostic != nil:
		j.diagnostics = append(j.diagnostics, *e.Diagnostic)
	default:
		line := j.line(e)
		if e.Type == "apply_complete" {
			j.read[plan.BlockOf(e.Address)] = true
			if e.Action == "create" && e.IDKey == "id" {
				j.made = append(j.made, creation{address: j.address(e.Address), id: e.ID, shownID: j.id(e)})
			}
		}
		if j.undecided && strings.Contains(line, plan.Sensitive) {
			j.held = append(j.held, e)
		} else {
			j.write(line)
		}
	}
}

func (j *journal) write(line string) {
	if line != "" {
		j.s.log.queue([]byte(line + "\n"))
	}
}

// line words an event as the engine would. It is empty if there is nothing to say.
func (j *journal) line(e engine.Event) string {
	rest, ordinary := strings.CutPrefix(e.Message, e.Address+": ")
	if e.Type == "change_summary" {
		return "\n" + e.Message
	} else if e.Address == "" || !ordinary {
		return j.hide(e.Message, anyText)
	}
	object, address := j.objects[e.Address], printable(j.address(e.Address))
	if object == nil || e.Type == "apply_start" {
		object = &progress{destroying: e.Action == "delete"}
		j.objects[e.Address] = object
	}
	switch e.Type {
	case "provision_start":
		object.provisioners, object.withheld = object.provisioners+1, false
	case "provision_complete", "provision_errored":
		return ""
	case "provision_progress":
		origin := j.tracer.Provisioner(plan.BlockOf(e.Address), object.destroying, object.provisioners-1)
		if !origin.Secret() {
			return fmt.Sprintf("%s (%s): %s", address, e.Provisioner, j.hide(e.Output, programs(origin)))
		} else if object.withheld {
			return ""
		}
		object.withheld = true
		return fmt.Sprintf("%s (%s): %s", address, e.Provisioner, withheldOutput)
	case "apply_start", "apply_progress", "apply_complete", "apply_errored", "refresh_start":
	case "refresh_complete":
		return ""
	default:
		return address + ": " + j.hide(rest, anyText)
	}
	if words, _, hasID := strings.Cut(rest, " ["+e.IDKey+"="); hasID && e.IDKey != "" {
		// A plan learns what an id may hold only when it has ended.
		if rest = words; j.s.hasSavedPlan() {
			rest = fmt.Sprintf("%s [%s=%s]", words, e.IDKey, j.id(e))
		}
	}
	return address + ": " + rest
}

// id hides that of an object that is given a secret, from which its provider may have made it in any way.
func (j *journal) id(e engine.Event) string {
	block := plan.BlockOf(e.Address)
	origin := j.tracer.Planned(block).At(e.IDKey)
	if origin.Source != plan.Public && j.tracer.Takes(block).Secret() || origin.Secret() {
		return plan.Sensitive
	}
	return j.hide(e.ID, origin)
}

// stop lets the session use the tracer again. A child of a dead engine may still write.
func (j *journal) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended = true
}

// release writes the lines that were held.
func (j *journal) release() {
	for _, e := range j.held {
		j.write(j.line(e))
	}
	j.held = nil
}

// finish writes the diagnostics, gives the errors to the command's failure, and returns the warnings.
func (j *journal) finish(failure error) plan.Diagnostics {
	j.release()
	var shown []engine.Diagnostic
	seen, repeats := map[plan.Diagnostic]bool{}, 0
	for _, d := range j.diagnostics {
		d = j.censor(d)
		// Each instance of a resource repeats its warnings.
		same := d.Diagnostic
		if same.Address = ""; d.Severity == plan.SeverityWarning && seen[same] {
			repeats++
			continue
		}
		seen[same], shown = true, append(shown, d)
		j.write("\n" + strings.TrimSuffix(printable(d.String()), "\n"))
	}
	if j.diagnostics = nil; repeats > 0 {
		j.write(fmt.Sprintf("\n(and %s of these for other instances)", text.Plural(repeats, "repeat")))
	}
	engine.Explain(failure, shown)
	return j.s.asData(shown, plan.SeverityWarning)
}
