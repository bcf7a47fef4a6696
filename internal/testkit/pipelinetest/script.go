package pipelinetest

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// Script is a runner's whole life. Its error is that of the build.
type Script func(*Job) error

// Work makes a script that claims the job, obeys a cancel, and otherwise
// reports what do returns.
func Work(do func(*Job) (job.Result, error)) Script {
	return func(j *Job) error {
		if j.Secret == "" {
			if err := j.Claim(); err != nil {
				return err
			}
		}
		cancel, err := j.Beat(fmt.Sprintf("%s %s\n", j.Kind, j.Stack))
		result := job.Result{Outcome: job.Canceled}
		if err == nil && !cancel {
			result, err = do(j)
		}
		if err != nil {
			result = job.Result{Outcome: job.Failed, Error: err.Error()}
		}
		return j.Finish(result)
	}
}

// Succeed is what a job does unless told otherwise. A plan has changes when
// the stack's fingerprint is not the one in the World, and an apply puts it
// there. A stack's outputs change with its fingerprint.
func Succeed(j *Job) error { return Work((*Job).Do)(j) }

// Fail ends the job with an error. An apply leaves the World at Partial.
func Fail(message string) Script {
	return Work(func(*Job) (job.Result, error) { return job.Result{}, errors.New(message) })
}

// Stale is an apply that finds that the state has moved, and changes nothing.
func Stale(j *Job) error {
	return Work(func(j *Job) (job.Result, error) {
		j.rig.with(func() { j.rig.world[j.place()] = j.rig.before[j.ID] })
		return job.Result{Outcome: job.Stale}, nil
	})(j)
}

// Vanish claims the job and dies without a word. An apply of kept state dies with the lock.
func Vanish(j *Job) error {
	var err error
	if j.Secret == "" {
		err = j.Claim()
	}
	if err == nil && j.Kind == job.Apply && j.Description.Work.Stack.State.Kept {
		_, err = j.Lock()
	}
	return errors.Join(errors.New("the runner was killed"), err)
}

// Exit ends the job's process with no further call.
func Exit(*Job) error { return nil }

// Plan is a plan job that comes to the given summary.
func Plan(summary plan.Summary) Script {
	return Work(func(j *Job) (job.Result, error) { return j.SavePlan(summary, Document(summary)) })
}

// Do carries out a claimed job as Succeed does, and returns the result to report.
func (j *Job) Do() (job.Result, error) {
	switch j.Kind {
	case job.Checkout:
		return j.checkout()
	case job.Apply:
		return j.apply()
	}
	var has string
	j.rig.with(func() { has = j.rig.world[j.place()] })
	resource := plan.Resource{Address: "terraform_data.this"}
	summary := plan.Summary{Facts: plan.Facts{Changes: has != j.wants(), EmptyState: has == ""}, Resources: []plan.Resource{}, Outputs: []plan.Attribute{}}
	switch {
	case !summary.Changes:
	case has == "":
		resource.Action, summary.Counts.Add = "create", 1
	case j.wants() == "":
		resource.Action, summary.Counts.Destroy = "delete", 1
	default:
		resource.Action, summary.Counts.Change = "update", 1
	}
	if summary.Changes {
		resource.Attributes = []plan.Attribute{{Path: "input", Before: has, After: j.wants()}}
		summary.Resources = append(summary.Resources, resource)
	}
	return j.SavePlan(summary, Document(summary))
}

// wants is what the job's code would leave in the World.
func (j *Job) wants() string {
	if j.Description.Work.Destroy {
		return ""
	}
	return j.Description.Work.Stack.Fingerprint
}

func (j *Job) checkout() (job.Result, error) {
	if j.notFound != nil {
		return job.Result{}, j.notFound
	}
	found := j.found
	var err, formerErr error
	found.Tree, err = j.storeClone(job.ObjectSource, found.Catalog.Commit)
	if found.FormerCommit != "" {
		found.FormerTree, formerErr = j.storeClone(job.ObjectFormerSource, found.FormerCommit)
	}
	findings, _ := json.Marshal(found)
	return job.Result{Outcome: job.Succeeded}, errors.Join(err, formerErr, j.Upload(job.ObjectFindings, findings))
}

// storeClone stores a commit's id as both parts of its clone, and returns the tree's digest.
func (j *Job) storeClone(head job.Object, commit string) (string, error) {
	var link job.Link
	err := j.Call(job.RouteTree, job.TreeRequest{Digest: digest([]byte(commit)), Write: true}, &link)
	if err == nil {
		_, err = j.Follow(http.MethodPut, link, []byte(commit))
	}
	return digest([]byte(commit)), errors.Join(err, j.Upload(head, []byte(commit)))
}

// clone fails unless the job can read both parts of its own commit.
func (j *Job) clone() error {
	for _, part := range []job.Object{job.ObjectSource, job.ObjectTree} {
		if got, err := j.Download(part); err != nil || string(got) != j.Description.Work.Commit {
			return errors.Join(fmt.Errorf("got the %s of %q for commit %s", part, got, j.Description.Work.Commit), err)
		}
	}
	return nil
}

// Document returns as much of an engine's JSON plan as a summary's resources tell.
func Document(summary plan.Summary) []byte {
	type change struct {
		Actions []string          `json:"actions"`
		Before  map[string]string `json:"before"`
		After   map[string]string `json:"after"`
	}
	type resource struct {
		Address string `json:"address"`
		Mode    string `json:"mode"`
		Change  change `json:"change"`
	}
	resources := []resource{}
	for _, r := range summary.Resources {
		c := change{Actions: []string{r.Action}, Before: map[string]string{}, After: map[string]string{}}
		for _, attribute := range r.Attributes {
			c.Before[attribute.Path], c.After[attribute.Path] = attribute.Before, attribute.After
		}
		resources = append(resources, resource{r.Address, "managed", c})
	}
	raw, _ := json.Marshal(resources)
	return fmt.Appendf(nil, `{"format_version": "1.2", "resource_changes": %s}`, raw)
}

// SavePlan uploads a plan, given as its summary and the engine's JSON, and returns the result to report.
func (j *Job) SavePlan(summary plan.Summary, document []byte) (job.Result, error) {
	result := job.Result{Outcome: job.Succeeded, Facts: summary.Facts, Engine: job.Engine{Name: "terraform", Version: "1.9.0"}}
	result.Warnings = summary.Warnings.First(plan.MaxRecordedDiagnostics)
	if err := j.clone(); err != nil {
		return result, err
	}
	var zipped bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	_, _ = writer.Write(document)
	raw, err := json.Marshal(summary)
	err = errors.Join(err, writer.Close(), j.Upload(job.ObjectSummary, raw), j.Upload(job.ObjectPlan, zipped.Bytes()))
	if !summary.Changes {
		result.Outputs = j.wants()
	}
	if j.Kind == job.Plan && (summary.Changes || j.Description.Work.SavePlan) {
		bundle := []byte(rand.Text())
		result.Digest, err = digest(bundle), errors.Join(err, j.Upload(job.ObjectBundle, bundle))
	}
	return result, err
}

func digest(bundle []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(bundle)) }

func (j *Job) apply() (job.Result, error) {
	if err := j.clone(); err != nil || j.Description.Work.Unlock != "" {
		return job.Result{Outcome: job.Succeeded}, err
	}
	bundle, err := j.Download(job.ObjectBundle)
	if err == nil && digest(bundle) != j.Description.Work.Digest {
		j.rig.t.Errorf("the apply of %s was given another plan than %s", j.Stack, j.Description.Work.Digest)
	}
	if err == nil && j.Description.Work.Stack.State.Kept {
		err = j.advanceState()
	}
	if err == nil {
		j.rig.with(func() { j.rig.world[j.place()] = j.wants() })
	}
	return job.Result{Outcome: job.Succeeded, Outputs: j.wants()}, err
}

func (j *Job) advanceState() error {
	if holder, err := j.Lock(); err != nil {
		return err
	} else if holder != nil {
		return fmt.Errorf("the state is locked by run %s", holder.Run)
	}
	header := plan.StateHeader{Lineage: "lineage-" + j.Stack}
	raw, err := j.ReadState()
	if err == nil && raw != nil {
		header, err = plan.ParseState(raw)
	}
	if err == nil {
		err = j.WriteState(header.Lineage, header.Serial+1)
	}
	return errors.Join(err, j.Call(job.RouteStateUnlock, job.Lock{}, nil))
}

// State returns a state file with the output "serial" and one resource.
func State(lineage string, serial uint64) []byte {
	return fmt.Appendf(nil, `{"version": 4, "terraform_version": "1.9.0", "serial": %d, "lineage": %q,
  "outputs": {"serial": {"value": %[1]d, "type": "number"}},
  "resources": [{"mode": "managed", "type": "terraform_data", "name": "this", "instances": [{"attributes": {"id": "private"}}]}]}
`, serial, lineage)
}
