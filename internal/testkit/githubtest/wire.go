package githubtest

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"maps"
	"net/url"
	"strings"
)

// object is a JSON object. The fake does not share the client's types, so that
// a wrong name in one of those cannot be right on both sides.
type object map[string]any

// all gives several fields one value.
func (o object) all(value any, names string) object {
	for name := range strings.FieldsSeq(names) {
		o[name] = value
	}
	return o
}

// links adds url, and NAME_url for each name. Clients follow none of them.
func (o object) links(self, names string) object {
	o["url"] = self
	for name := range strings.FieldsSeq(names) {
		o[name+"_url"] = self + "/" + name
	}
	return o
}

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

func each[T any](items []T, render func(T) object) []object {
	list := []object{}
	for _, item := range items {
		list = append(list, render(item))
	}
	return list
}

func nullable[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

func idOf(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(strings.ToLower(name))) >> 1) }

func (s *Server) userJSON(login string) object {
	if login == "" {
		return nil
	}
	user := object{"login": login, "id": idOf(login), "node_id": "U_1", "gravatar_id": "", "type": "User", "site_admin": false}
	if strings.HasSuffix(login, "[bot]") || login == Copilot {
		user["type"] = "Bot"
	}
	return user.links(s.APIURL+"/users/"+url.PathEscape(login),
		"avatar html followers following gists starred subscriptions organizations repos events received_events")
}

func (s *Server) repositoryJSON(owner, name string) object {
	full := owner + "/" + name
	id := idOf(full)
	if repo := s.repos[strings.ToLower(full)]; repo != nil {
		id = repo.id
	}
	return object{"id": id, "node_id": "R_1", "name": name, "full_name": full, "owner": s.userJSON(owner), "default_branch": Main}.
		links(s.APIURL+"/repos/"+full, `archive assignees blobs branches collaborators comments commits compare contents contributors
			deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events issues keys labels languages
			merges milestones notifications pulls releases stargazers statuses subscribers subscription tags teams trees git ssh svn`).
		all(s.URL+"/"+full, "html_url").all(s.URL+"/"+full+".git", "clone_url").
		all(nil, "description homepage language mirror_url license").
		all(true, "private has_issues").all(false, "fork has_projects has_wiki has_pages has_discussions has_downloads archived disabled").
		all(0, "forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count network_count subscribers_count").
		all(s.now(), "pushed_at created_at updated_at")
}

func (r *Repo) apiURL() string { return r.s.APIURL + "/repos/" + r.Name }
func (p *Pull) apiURL() string { return p.r.apiURL() + "/pulls/" + p.Number }

func (r *Repo) pointer(id string) object {
	return object{"sha": id, "url": r.apiURL() + "/commits/" + id}
}

func (r *Repo) refJSON(branch string) object {
	return object{
		"ref": heads + branch, "node_id": "REF_1", "url": r.apiURL() + "/git/refs/heads/" + url.PathEscape(branch),
		"object": r.pointer(r.branches[branch]).all("commit", "type"),
	}
}

func (r *Repo) commitJSON(c commit) object {
	self := r.apiURL() + "/commits/" + c.id
	person := func(login string) object {
		return object{"name": cmp.Or(login, "Unknown"), "email": cmp.Or(login, "unknown") + mailDomain, "date": r.s.now()}
	}
	return object{
		"sha": c.id, "node_id": "C_1", "author": r.s.userJSON(c.author), "committer": r.s.userJSON(c.committer), "parents": each(c.parents, r.pointer),
		"commit": object{"url": self, "author": person(c.author), "committer": person(c.committer), "message": "Change", "comment_count": 0, "tree": r.pointer(c.tree)},
	}.links(self, "html comments")
}

func (r *Repo) labelJSON(name string) object {
	return object{
		"id": idOf(name), "node_id": "LA_1", "url": r.apiURL() + "/labels/" + url.PathEscape(name), "name": name,
		"description": "", "color": "ededed", "default": false, "archived_at": nil, "archived_by": nil,
	}
}

func (p *Pull) state() string {
	if p.open {
		return "open"
	}
	return "closed"
}

// listedJSON is a pull request as lists have it, which is without merged.
func (p *Pull) listedJSON() object {
	r := p.r
	side := func(owner, branch, commit string) object {
		return object{"label": owner + ":" + branch, "ref": branch, "sha": commit, "user": r.s.userJSON(owner), "repo": r.s.repositoryJSON(owner, r.name())}
	}
	head := side(r.owner(), p.Branch, p.head)
	if p.fork {
		head = side(p.author, p.Branch, p.head)
	}
	if p.forkDeleted {
		head["repo"] = nil
	}
	return object{
		"id": idOf(p.apiURL()), "node_id": "PR_1", "number": p.number, "title": p.title, "user": r.s.userJSON(p.author),
		"state": p.state(), "draft": p.draft, "locked": p.locked, "labels": each(p.labels, r.labelJSON), "author_association": "NONE",
		"assignees": each(p.assignees, r.s.userJSON),
		"head":      head, "base": side(r.owner(), p.base, p.baseCommit), "merge_commit_sha": nullable(p.mergeCommit),
		"created_at": p.createdAt, "updated_at": p.updatedAt, "closed_at": nullable(p.closedAt), "merged_at": nullable(p.mergedAt),
		"html_url": r.s.URL + "/" + r.Name + "/pull/" + p.Number,
		"_links":   object{}.all(object{"href": p.apiURL()}, "comments commits statuses html issue review_comments review_comment self"),
	}.links(p.apiURL(), "comments commits diff issue patch review_comment review_comments statuses").all(nil, "assignee body milestone auto_merge")
}

func (p *Pull) fullJSON() object {
	pull := p.listedJSON().all(0, "additions deletions changed_files review_comments")
	maps.Copy(pull, object{
		"merged": p.mergeCommit != "", "merged_by": p.r.s.userJSON(p.mergedBy), "mergeable": nil, "mergeable_state": "unknown",
		"maintainer_can_modify": false, "comments": len(p.comments), "commits": len(p.commits()),
	})
	return pull
}

func (p *Pull) commentJSON(c *Comment) object {
	return object{
		"id": c.id, "node_id": "IC_1", "user": p.r.s.userJSON(c.Author), "body": c.Body,
		"created_at": c.created, "updated_at": c.updated, "author_association": "NONE",
	}.links(p.r.apiURL()+"/issues/comments/"+c.ID, "html issue")
}

func (r *Repo) checkJSON(c *Check) object {
	repo := object{"id": idOf(r.Name), "url": r.apiURL(), "name": r.name()}
	// GitHub leaves out pull requests from forks.
	pulls := each(r.pullsWhere(func(p *Pull) bool { return p.open && !p.fork && p.head == c.Commit }), func(p *Pull) object {
		return object{
			"id": idOf(p.apiURL()), "number": p.number, "url": p.apiURL(),
			"head": object{"ref": p.Branch, "sha": p.head, "repo": repo}, "base": object{"ref": p.base, "sha": p.baseCommit, "repo": repo},
		}
	})
	run := object{
		"id": c.id, "node_id": "CR_1", "head_sha": c.Commit, "name": c.Name, "details_url": nullable(c.URL), "external_id": c.external,
		"status": c.progress, "conclusion": nullable(c.conclusion), "started_at": r.s.now(), "completed_at": nil,
		"check_suite": object{"id": idOf(c.Commit)}, "app": r.s.appJSON(), "pull_requests": pulls,
		"output": object{"title": nullable(c.Title), "summary": nullable(c.sum), "text": nil, "annotations_count": 0, "annotations_url": r.apiURL()},
	}
	if c.conclusion != "" {
		run["completed_at"] = r.s.now()
	}
	return run.links(r.apiURL()+"/check-runs", "html")
}
