package codecommittest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

type exception string

func (e exception) Error() string { return string(e) }

const (
	denied       exception = "AccessDeniedException"
	noRepository exception = "RepositoryDoesNotExistException"
)

// request is a call, and what it is about.
type request struct {
	input
	caller  Identity
	repo    *Repo
	pull    *Pull
	comment *Comment
}

// operations has what each is found by, and its handler.
var operations = map[string]struct {
	find  func(*Server, *request) error
	serve func(*request) (output, error)
}{
	"GetRepository":                  {(*Server).findRepo, (*request).getRepository},
	"GetBranch":                      {(*Server).findRepo, (*request).getBranch},
	"GetCommit":                      {(*Server).findRepo, (*request).getCommit},
	"ListPullRequests":               {(*Server).findRepo, (*request).listPulls},
	"GetPullRequest":                 {(*Server).findPull, (*request).getPull},
	"DescribePullRequestEvents":      {(*Server).findPull, (*request).describeEvents},
	"GetPullRequestApprovalStates":   {(*Server).findPull, (*request).getApprovals},
	"UpdatePullRequestApprovalState": {(*Server).findPull, (*request).updateApproval},
	"GetCommentsForPullRequest":      {(*Server).findPull, (*request).getComments},
	"PostCommentForPullRequest":      {(*Server).findPull, (*request).postComment},
	"UpdateComment":                  {(*Server).findComment, (*request).updateComment},
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request) {
	action := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "CodeCommit_20150413.")
	fault := s.faultFor(action)
	if fault.Before != nil {
		fault.Before()
	}
	caller, region, known := s.caller(r, "codecommit")
	q := request{caller: caller}
	malformed := json.NewDecoder(r.Body).Decode(&q.input)

	defer s.lock()()
	var out output
	var err error
	switch {
	case fault.Error != "":
		err = exception(fault.Error)
	case !known:
		err = exception("UnrecognizedClientException")
	case region != s.Region:
		err = exception("InvalidSignatureException")
	case malformed != nil:
		err = exception("SerializationException")
	default:
		out, err = s.perform(action, &q)
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	if fault.RetryAfter != "" {
		w.Header().Set("Retry-After", fault.RetryAfter)
	}
	if err != nil {
		out = output{Error: err.Error()}
		w.WriteHeader(cmp.Or(fault.Status, http.StatusBadRequest))
	}
	s.calls = append(s.calls, Call{Action: action, Caller: caller.ARN, Error: out.Error})
	_ = json.NewEncoder(w).Encode(out)
}

func (s *Server) perform(action string, q *request) (output, error) {
	operation, ok := operations[action]
	if !ok {
		return output{}, exception("UnknownOperationException")
	}
	if err := operation.find(s, q); err != nil {
		return output{}, err
	}
	if !q.caller.may(action, q.repo) {
		return output{}, denied
	}
	return operation.serve(q)
}

func (s *Server) findRepo(q *request) error {
	if q.repo = s.repoFor(q.caller, q.Repository); q.repo == nil {
		return noRepository
	}
	return nil
}

func (s *Server) findPull(q *request) error {
	n, err := strconv.Atoi(q.Number)
	if err != nil {
		return exception("InvalidPullRequestIdException")
	}
	if n < 1 || n > len(s.pulls) || s.repoFor(q.caller, s.pulls[n-1].repo.Name) == nil {
		return exception("PullRequestDoesNotExistException")
	}
	if q.pull, q.repo = s.pulls[n-1], s.pulls[n-1].repo; q.Repository != "" && q.Repository != q.repo.Name {
		return exception("RepositoryNotAssociatedWithPullRequestException")
	}
	return nil
}

func (s *Server) findComment(q *request) error {
	for _, p := range s.pulls {
		if i := slices.IndexFunc(p.comments, func(c *Comment) bool { return c.ID == q.Comment }); i >= 0 {
			q.pull, q.repo, q.comment = p, p.repo, p.comments[i]
			return nil
		}
	}
	return exception("CommentDoesNotExistException")
}

// page cuts out the page that a request asks for.
func page[T any](q *request, all []T) (items []T, next string, err error) {
	start, err := strconv.Atoi(strings.TrimPrefix(cmp.Or(q.Next, "0"), "after-"))
	if err != nil || start < 0 || start > len(all) {
		return nil, "", exception("InvalidContinuationTokenException")
	} else if q.Max < 0 {
		return nil, "", exception("InvalidMaxResultsException")
	}
	end := min(start+cmp.Or(q.Max, 100), start+q.repo.s.pageSize, len(all))
	if end < len(all) {
		next = "after-" + strconv.Itoa(end)
	}
	return append([]T{}, all[start:end]...), next, nil
}

func (q *request) getRepository() (output, error) {
	r := q.repo
	metadata := repositoryJSON{Account: r.s.Account, ID: r.id, Name: r.Name, ARN: r.ARN, URL: r.URL}
	if r.branches[Main] != "" {
		metadata.DefaultBranch = Main
	}
	return output{Metadata: &metadata}, nil
}

func (q *request) getBranch() (output, error) {
	commit, ok := q.repo.branches[q.Branch]
	if !ok {
		return output{}, exception("BranchDoesNotExistException")
	}
	return output{Branch: &branchJSON{q.Branch, commit}}, nil
}

func (r *Repo) read(id string, missing exception) (*commitJSON, error) {
	if ok, _ := regexp.MatchString(`^[0-9a-f]{40}$`, id); !ok {
		return nil, exception("InvalidCommitIdException")
	}
	out, err := r.run("", "log", "-1", "--format=%T%x00%P%x00%an%x00%ae%x00%cn%x00%ce", id+"^{commit}", "--")
	if err != nil {
		return nil, missing
	}
	f := strings.Split(out, "\x00")
	return &commitJSON{id, f[0], strings.Fields(f[1]), userJSON{f[2], f[3]}, userJSON{f[4], f[5]}}, nil
}

func (q *request) getCommit() (out output, err error) {
	out.Commit, err = q.repo.read(q.Commit, "CommitIdDoesNotExistException")
	return out, err
}

func (p *Pull) status() string {
	if p.open {
		return "OPEN"
	}
	return "CLOSED"
}

// listPulls gives the oldest first. No order is documented, and this is the less helpful.
func (q *request) listPulls() (out output, err error) {
	var numbers []string
	for _, p := range q.repo.s.pulls {
		if p.repo == q.repo && (q.Status == "" || q.Status == p.status()) {
			numbers = append(numbers, p.Number)
		}
	}
	out.Numbers, out.Next, err = page(q, numbers)
	return out, err
}

func (q *request) getPull() (output, error) {
	p := q.pull
	target := targetJSON{p.repo.Name, heads + p.Branch, p.head, heads + p.target, p.base, p.mergeBase, p.merge}
	return output{Pull: &pullJSON{p.Number, p.title, p.status(), p.author, p.revision, seconds(p.created), seconds(p.active), []targetJSON{target}}}, nil
}

func (q *request) describeEvents() (out output, err error) {
	newest := slices.Clone(q.pull.history)
	slices.Reverse(newest)
	out.Events, out.Next, err = page(q, newest)
	return out, err
}

func (q *request) checkRevision() error {
	if q.Revision == "" {
		return exception("RevisionIdRequiredException")
	} else if len(q.Revision) != len(q.pull.revision) {
		return exception("InvalidRevisionIdException")
	}
	return nil
}

func (q *request) getApprovals() (output, error) {
	out := output{Approvals: []approvalJSON{}}
	for _, arn := range q.pull.approvals[q.Revision] {
		out.Approvals = append(out.Approvals, approvalJSON{arn, "APPROVE"})
	}
	return out, q.checkRevision()
}

func (q *request) updateApproval() (output, error) {
	if err := q.checkRevision(); err != nil {
		return output{}, err
	} else if q.Revision != q.pull.revision {
		return output{}, exception("RevisionNotCurrentException")
	}
	return output{}, q.pull.vote(q.caller.ARN, q.State)
}

// getComments gives a thread for each comment, the newest first, as no order is documented.
func (q *request) getComments() (out output, err error) {
	var threads []threadJSON
	for _, c := range slices.Backward(q.pull.comments) {
		threads = append(threads, threadJSON{q.pull.Number, q.repo.Name, c.before, c.after, []*commentJSON{c.wire()}})
	}
	out.Threads, out.Next, err = page(q, threads)
	return out, err
}

// checkContent counts characters in the strictest way that the limit can be read.
func (q *request) checkContent() error {
	if q.Content == "" {
		return exception("CommentContentRequiredException")
	} else if len(utf16.Encode([]rune(q.Content))) > 10240 {
		return exception("CommentContentSizeLimitExceededException")
	}
	return nil
}

func (q *request) postComment() (output, error) {
	_, before := q.repo.read(q.Before, "CommitDoesNotExistException")
	_, after := q.repo.read(q.After, "CommitDoesNotExistException")
	if err := cmp.Or(q.checkContent(), before, after); err != nil {
		return output{}, err
	} else if q.Before == q.After {
		return output{}, exception("BeforeCommitIdAndAfterCommitIdAreSameException")
	}
	for _, c := range q.pull.comments {
		if q.Token != "" && c.token == q.Token {
			return output{Comment: c.wire()}, nil
		}
	}
	c := q.pull.comment(&Comment{Author: q.caller.ARN, Body: q.Content, before: q.Before, after: q.After, token: q.Token})
	return output{Comment: c.wire()}, nil
}

func (q *request) updateComment() (output, error) {
	c := q.comment
	switch err := q.checkContent(); {
	case err != nil:
		return output{}, err
	case c.Author != q.caller.ARN:
		return output{}, exception("CommentNotCreatedByCallerException")
	case c.deleted:
		return output{}, exception("CommentDeletedException")
	}
	c.Body, c.modified = q.Content, q.repo.s.now()
	c.Edits++
	q.pull.announceComment(c, "commentOnPullRequestUpdated")
	return output{Comment: c.wire()}, nil
}
