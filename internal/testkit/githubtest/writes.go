package githubtest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// GitHub's limits, in characters.
const (
	maxComment     = 65536
	maxDescription = 140
	maxLabel       = 50
)

// withBody goes on with a comment's text, if that is acceptable.
func withBody(q *request, then func(string) reply) reply {
	var comment struct {
		Body string `json:"body"`
	}
	switch {
	case !q.decode(&comment):
		return unparsable()
	case strings.TrimSpace(comment.Body) == "":
		return invalid("body", "Body cannot be blank")
	case utf8.RuneCountInString(comment.Body) > maxComment:
		return invalid("body", "Body is too long (maximum is 65536 characters)")
	}
	return then(comment.Body)
}

func createComment(q *request) reply {
	if q.pull.locked {
		return problem(http.StatusForbidden, "Unable to create comment because issue is locked.")
	}
	return withBody(q, func(body string) reply { return created(q.pull.commentJSON(q.pull.addComment(q.grant.Login, body))) })
}

func editComment(q *request) reply {
	for _, p := range q.repo.pulls {
		if i := slices.IndexFunc(p.comments, func(c *Comment) bool { return c.id == q.number("id") }); i >= 0 {
			return withBody(q, func(body string) reply {
				c := p.comments[i]
				c.Body, c.Edits, c.updated, p.updatedAt = body, c.Edits+1, q.s.now(), q.s.now()
				return ok(p.commentJSON(c))
			})
		}
	}
	return notFound()
}

func (p *Pull) labelIndex(name string) int {
	return slices.IndexFunc(p.labels, func(label string) bool { return strings.EqualFold(label, name) })
}

func addLabels(q *request) reply {
	var asked struct {
		Labels []string `json:"labels"`
	}
	if !q.decode(&asked) {
		return unparsable()
	}
	if len(asked.Labels) == 0 || slices.ContainsFunc(asked.Labels, func(name string) bool { return name == "" || utf8.RuneCountInString(name) > maxLabel }) {
		return invalid("name", "name is missing or too long (maximum is 50 characters)")
	}
	// The repository has no labels of its own, and creating one takes more than setting one.
	if !q.grant.may(q.repo, "issues:write") {
		return problem(http.StatusForbidden, "You do not have permission to create labels on this repository.")
	}
	for _, name := range asked.Labels {
		if q.pull.labelIndex(name) < 0 {
			q.pull.labels, q.pull.updatedAt = append(q.pull.labels, name), q.s.now()
		}
	}
	return ok(each(q.pull.labels, q.repo.labelJSON))
}

func removeLabel(q *request) reply {
	i := q.pull.labelIndex(q.PathValue("name"))
	if i < 0 {
		return problem(http.StatusNotFound, "Label does not exist")
	}
	q.pull.labels, q.pull.updatedAt = slices.Delete(q.pull.labels, i, i+1), q.s.now()
	return ok(each(q.pull.labels, q.repo.labelJSON))
}

func createCheckRun(q *request) reply {
	check := &Check{id: q.s.nextID(), progress: "queued"}
	answer := setCheckRun(q, check)
	if answer.status == http.StatusOK {
		q.repo.checks, answer.status = append(q.repo.checks, check), http.StatusCreated
	}
	return answer
}

func updateCheckRun(q *request) reply {
	i := slices.IndexFunc(q.repo.checks, func(c *Check) bool { return c.id == q.number("id") && !c.Status })
	if i < 0 {
		return notFound()
	}
	return setCheckRun(q, q.repo.checks[i])
}

func setCheckRun(q *request, c *Check) reply {
	var asked struct {
		Name, Status, Conclusion string
		HeadSHA                  string `json:"head_sha"`
		DetailsURL               string `json:"details_url"`
		ExternalID               string `json:"external_id"`
		Output                   *struct{ Title, Summary string }
	}
	switch {
	case !q.decode(&asked):
		return unparsable()
	case c.Commit == "" && q.repo.resolve(asked.HeadSHA) == "":
		return noSuchCommit(asked.HeadSHA)
	case cmp.Or(asked.Name, c.Name) == "":
		return invalid("name", "name is missing")
	case asked.Status == "completed" && asked.Conclusion == "":
		return invalid("conclusion", "conclusion is missing")
	case asked.Output != nil && (asked.Output.Title == "" || asked.Output.Summary == "" || len(asked.Output.Summary) >= maxComment):
		return invalid("output", "output needs a title, and a summary of at most 65535 characters")
	}
	c.Name, c.Commit = cmp.Or(asked.Name, c.Name), cmp.Or(c.Commit, asked.HeadSHA)
	c.URL, c.external = cmp.Or(asked.DetailsURL, c.URL), cmp.Or(asked.ExternalID, c.external)
	// Nothing takes a conclusion away.
	if c.progress, c.conclusion = cmp.Or(asked.Status, c.progress), cmp.Or(asked.Conclusion, c.conclusion); c.conclusion != "" {
		c.progress = "completed"
	}
	if c.State = cmp.Or(c.conclusion, c.progress); asked.Output != nil {
		c.Title, c.sum = asked.Output.Title, asked.Output.Summary
	}
	return ok(q.repo.checkJSON(c))
}

func createStatus(q *request) reply {
	var asked struct {
		State, Description, Context string
		TargetURL                   string `json:"target_url"`
	}
	id := q.repo.resolve(q.PathValue("commit"))
	switch {
	case !q.decode(&asked):
		return unparsable()
	case id == "":
		return noSuchCommit(q.PathValue("commit"))
	case !slices.Contains([]string{"error", "failure", "pending", "success"}, asked.State):
		return invalid("state", "state is not included in the list")
	case utf8.RuneCountInString(asked.Description) > maxDescription:
		return invalid("description", "description is too long (maximum is 140 characters)")
	}
	c := &Check{id: q.s.nextID(), Status: true, Name: cmp.Or(asked.Context, "default"), Commit: id, State: asked.State, Title: asked.Description, URL: asked.TargetURL}
	q.repo.checks = append(q.repo.checks, c)
	return created(object{
		"id": c.id, "node_id": "SC_1", "url": q.repo.apiURL() + "/statuses/" + id, "avatar_url": nil, "creator": q.s.userJSON(q.grant.Login),
		"state": c.State, "description": nullable(c.Title), "target_url": nullable(c.URL), "context": c.Name,
	}.all(q.s.now(), "created_at updated_at"))
}
