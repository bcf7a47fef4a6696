package codecommittest

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"
)

type bus struct {
	target   func(event []byte)
	withheld bool
	events   [][]byte
	// sent counts the events that were handed over or withheld.
	sent int
}

// SendTo has later events handed to a function, as a rule that matches them all would.
func (s *Server) SendTo(target func(event []byte)) {
	defer s.lock()()
	s.target = target
}

// Withhold has events recorded and not handed over, until it is turned off.
func (s *Server) Withhold(on bool) {
	defer s.lock()()
	s.withheld, s.sent = on, len(s.events)
}

// Events returns every event so far, handed over or not.
func (s *Server) Events() [][]byte {
	defer s.lock()()
	return slices.Clone(s.events)
}

// Flush hands over the events of the API's own writes. They otherwise go with
// the next thing that a person does, so that no request waits for a target.
func (s *Server) Flush() {
	unlock := s.lock()
	due, target, withheld := s.events[s.sent:], s.target, s.withheld
	s.sent = len(s.events)
	unlock()
	for _, event := range due {
		if target != nil && !withheld {
			target(event)
		}
	}
}

func (r *Repo) announce(kind string, detail any) {
	event, err := json.Marshal(struct {
		Version   string   `json:"version"`
		ID        string   `json:"id"`
		Type      string   `json:"detail-type"`
		Source    string   `json:"source"`
		Account   string   `json:"account"`
		Time      string   `json:"time"`
		Region    string   `json:"region"`
		Resources []string `json:"resources"`
		Detail    any      `json:"detail"`
	}{"0", uuid.NewString(), kind, "aws.codecommit", r.s.Account, r.s.now().Format(time.RFC3339), r.s.Region, []string{r.ARN}, detail})
	if err != nil {
		panic(err)
	}
	r.s.events = append(r.s.events, event)
}

type referenceDetail struct {
	Event        string `json:"event"`
	Repository   string `json:"repositoryName"`
	RepositoryID string `json:"repositoryId"`
	Caller       string `json:"callerUserArn"`
	Type         string `json:"referenceType"`
	Name         string `json:"referenceName"`
	FullName     string `json:"referenceFullName"`
	Commit       string `json:"commitId,omitempty"`
	OldCommit    string `json:"oldCommitId,omitempty"`
}

func (p *Pull) announce(who, event, approval string) {
	status, merged := "Closed", "False"
	if p.open {
		status = "Open"
	} else if p.merge.Merged {
		merged = "True"
	}
	p.repo.announce("CodeCommit Pull Request State Change", struct {
		Event             string   `json:"event"`
		Repositories      []string `json:"repositoryNames"`
		Number            string   `json:"pullRequestId"`
		Title             string   `json:"title"`
		Author            string   `json:"author"`
		Caller            string   `json:"callerUserArn"`
		Status            string   `json:"pullRequestStatus"`
		Merged            string   `json:"isMerged"`
		Option            Method   `json:"mergeOption,omitempty"`
		Approval          string   `json:"approvalStatus,omitempty"`
		Revision          string   `json:"revisionId"`
		Source            string   `json:"sourceReference"`
		SourceCommit      string   `json:"sourceCommit"`
		Destination       string   `json:"destinationReference"`
		DestinationCommit string   `json:"destinationCommit"`
		Created           string   `json:"creationDate"`
		Modified          string   `json:"lastModifiedDate"`
		Notification      string   `json:"notificationBody"`
	}{
		event, []string{p.repo.Name}, p.Number, p.title, p.author, p.repo.s.ARN(who), status, merged, p.merge.Option, approval, p.revision,
		heads + p.Branch, p.head, heads + p.target, p.base, p.created.Format(time.UnixDate), p.active.Format(time.UnixDate), "Pull request " + p.Number + " changed.",
	})
}

func (p *Pull) announceComment(c *Comment, event string) {
	p.repo.announce("CodeCommit Comment on Pull Request", struct {
		Event        string `json:"event"`
		Repository   string `json:"repositoryName"`
		RepositoryID string `json:"repositoryId"`
		Number       string `json:"pullRequestId"`
		Comment      string `json:"commentId"`
		Caller       string `json:"callerUserArn"`
		Before       string `json:"beforeCommitId"`
		After        string `json:"afterCommitId"`
		Notification string `json:"notificationBody"`
	}{event, p.repo.Name, p.repo.id, p.Number, c.ID, c.Author, c.before, c.after, "Pull request " + p.Number + " has a comment."})
}
