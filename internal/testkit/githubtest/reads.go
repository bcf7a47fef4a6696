package githubtest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// listedCommits is where GitHub cuts off a pull request's commits, and a comparison that is not paged.
const listedCommits = 250

func getUser(q *request) reply {
	if q.grant.Login == Bot {
		return q.forbidden()
	}
	user := q.s.userJSON(q.grant.Login).all(nil, "name company blog location email hireable bio").all(0, "public_repos public_gists followers following")
	return ok(user.all(q.s.now(), "created_at updated_at").all("public", "user_view_type"))
}

func getRepository(q *request) reply { return ok(q.s.repositoryJSON(q.repo.owner(), q.repo.name())) }

func getPermission(q *request) reply {
	login := q.PathValue("login")
	if strings.HasSuffix(login, "[bot]") {
		return problem(http.StatusNotFound, login+" is not a user")
	}
	role := q.repo.roles[login]
	return ok(object{"permission": q.repo.permission(login), "role_name": role, "user": q.s.userJSON(login).all(role, "role_name")})
}

func getRef(q *request) reply {
	if len(q.repo.branches) == 0 {
		return problem(http.StatusConflict, "Git Repository is empty.")
	}
	branch, isBranch := strings.CutPrefix(q.PathValue("ref"), "heads/")
	if !isBranch || q.repo.branches[branch] == "" {
		return notFound()
	}
	return ok(q.repo.refJSON(branch))
}

func listRefs(q *request) reply {
	refs := []object{}
	for _, branch := range slices.Sorted(maps.Keys(q.repo.branches)) {
		if strings.HasPrefix("heads/"+branch, q.PathValue("ref")) {
			refs = append(refs, q.repo.refJSON(branch))
		}
	}
	return ok(refs)
}

func listCommits(q *request) reply {
	head := q.repo.resolve(cmp.Or(q.query("sha"), Main))
	if head == "" {
		return notFound()
	}
	commits := q.repo.log(head)
	slices.Reverse(commits)
	return page(q, commits, q.repo.commitJSON)
}

func compare(q *request) reply {
	r := q.repo
	base, head, _ := strings.Cut(q.PathValue("range"), "...")
	if base, head = r.resolve(base), r.resolve(head); base == "" || head == "" {
		return notFound()
	}
	fork, err := r.tryGit("", "merge-base", base, head)
	if err != nil {
		return problem(http.StatusNotFound, "No common ancestor between "+base+" and "+head+".")
	}
	ahead, behind := r.log(base+".."+head), r.log(head+".."+base)
	status := map[[2]bool]string{{false, false}: "identical", {true, false}: "ahead", {false, true}: "behind", {true, true}: "diverged"}
	answer := page(q, ahead, r.commitJSON)
	if q.query("page") == "" && q.query("per_page") == "" {
		answer = ok(each(ahead[max(len(ahead)-listedCommits, 0):], r.commitJSON))
	}
	answer.body = object{
		"status": status[[2]bool{len(ahead) > 0, len(behind) > 0}], "ahead_by": len(ahead), "behind_by": len(behind),
		"total_commits": len(ahead), "commits": answer.body,
		"base_commit": r.commitJSON(r.log("-1", base)[0]), "merge_base_commit": r.commitJSON(r.log("-1", fork)[0]),
	}.links(r.apiURL()+"/compare/"+base+"..."+head, "html permalink diff patch")
	return answer
}

func listActivity(q *request) reply {
	ref := q.query("ref")
	log := slices.DeleteFunc(slices.Clone(q.repo.activity), func(a activity) bool { return ref != "" && a.ref != ref && a.ref != heads+ref })
	slices.Reverse(log)
	return pageBy(q, "after", log, func(a activity) object {
		return object{
			"id": a.id, "node_id": "PSH_1", "ref": a.ref, "before": a.before, "after": a.after,
			"timestamp": a.at, "activity_type": a.kind, "actor": q.s.userJSON(a.actor),
		}
	})
}

func (r *Repo) pullsWhere(wanted func(*Pull) bool) []*Pull {
	return slices.DeleteFunc(slices.Clone(r.pulls), func(p *Pull) bool { return !wanted(p) })
}

func listPullsOfCommit(q *request) reply {
	id := q.repo.resolve(q.PathValue("commit"))
	if id == "" {
		return noSuchCommit(q.PathValue("commit"))
	}
	onMain := q.repo.isAncestor(id, heads+Main)
	return page(q, q.repo.pullsWhere(func(p *Pull) bool {
		is := func(c commit) bool { return c.id == id }
		return slices.ContainsFunc(p.landed, is) || !onMain && p.open && slices.ContainsFunc(p.commits(), is)
	}), (*Pull).listedJSON)
}

func listPulls(q *request) reply {
	state, base := cmp.Or(q.query("state"), "open"), q.query("base")
	pulls := q.repo.pullsWhere(func(p *Pull) bool { return (state == "all" || state == p.state()) && (base == "" || base == p.base) })
	if q.query("sort") == "updated" {
		slices.SortStableFunc(pulls, func(a, b *Pull) int { return a.updatedAt.Compare(b.updatedAt) })
	}
	if direction := q.query("direction"); direction == "desc" || direction == "" && q.query("sort") != "updated" {
		slices.Reverse(pulls)
	}
	return page(q, pulls, (*Pull).listedJSON)
}

func getPull(q *request) reply { return ok(q.pull.fullJSON()) }

func (p *Pull) commits() []commit { return p.r.log(p.baseCommit + ".." + p.head) }

func listPullCommits(q *request) reply {
	commits := q.pull.commits()
	return page(q, commits[:min(len(commits), listedCommits)], q.repo.commitJSON)
}

func listReviews(q *request) reply {
	link := object{"href": q.pull.apiURL()}
	return page(q, q.pull.reviews, func(r review) object {
		return object{
			"id": r.id, "node_id": "PRR_1", "user": q.s.userJSON(r.author), "body": "", "state": r.state, "commit_id": r.commit,
			"submitted_at": r.at, "author_association": "NONE", "_links": object{"html": link, "pull_request": link},
		}.all(q.pull.apiURL(), "html_url pull_request_url")
	})
}

func listTimeline(q *request) reply {
	return page(q, q.pull.events, func(e event) object {
		said := object{"id": e.id, "node_id": "E_1", "url": q.pull.apiURL(), "actor": q.s.userJSON(e.actor), "event": e.kind, "created_at": q.pull.createdAt}
		if e.assignee != "" {
			said["assignee"] = q.s.userJSON(e.assignee)
		}
		return said.all(nil, "commit_id commit_url performed_via_github_app")
	})
}

func listComments(q *request) reply { return page(q, q.pull.comments, q.pull.commentJSON) }

func listCheckRuns(q *request) reply {
	id := q.repo.resolve(q.PathValue("commit"))
	if id == "" {
		return noSuchCommit(q.PathValue("commit"))
	}
	var runs []*Check
	for _, c := range slices.Backward(q.repo.checks) {
		outdated := q.query("filter") != "all" && slices.ContainsFunc(runs, func(newer *Check) bool { return newer.Name == c.Name })
		if c.Commit == id && !c.Status && !outdated && cmp.Or(q.query("check_name"), c.Name) == c.Name && q.count("app_id", AppID) == AppID {
			runs = append(runs, c)
		}
	}
	answer := page(q, runs, q.repo.checkJSON)
	answer.body = object{"total_count": len(runs), "check_runs": answer.body}
	return answer
}
