package githubtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// request is an API request that has been let in.
type request struct {
	*http.Request
	s     *Server
	grant Grant
	repo  *Repo
	pull  *Pull
}

type reply struct {
	status int
	body   any
	// next is the address of the next page.
	next string
}

// What a route needs, where that is not a permission on the repository.
const (
	needsNothing = ""
	needsJWT     = "jwt"
	needsToken   = "token"
)

func (s *Server) routes() *http.ServeMux {
	const repo = "/repos/{owner}/{repo}"
	mux := http.NewServeMux()
	route := func(method, path, need string, handle func(*request) reply) {
		mux.HandleFunc(method+" "+apiPath+path, func(w http.ResponseWriter, r *http.Request) { s.admit(r, need, handle).write(w) })
	}
	route("POST", "/app-manifests/{code}/conversions", needsNothing, s.convertManifest)
	route("POST", "/app/installations/{id}/access_tokens", needsJWT, s.createToken)
	route("GET", repo+"/installation", needsJWT, s.getInstallation)
	route("GET", "/user", needsToken, getUser)
	route("GET", repo, "metadata:read", getRepository)
	route("GET", repo+"/collaborators/{login}/permission", "metadata:read", getPermission)
	route("GET", repo+"/git/ref/{ref...}", "contents:read", getRef)
	route("GET", repo+"/git/matching-refs/{ref...}", "contents:read", listRefs)
	route("GET", repo+"/commits", "contents:read", listCommits)
	route("GET", repo+"/compare/{range}", "contents:read", compare)
	route("GET", repo+"/activity", "contents:read", listActivity)
	route("GET", repo+"/commits/{commit}/pulls", "pull_requests:read", listPullsOfCommit)
	route("GET", repo+"/pulls", "pull_requests:read", listPulls)
	route("GET", repo+"/pulls/{number}", "pull_requests:read", getPull)
	route("GET", repo+"/pulls/{number}/commits", "pull_requests:read", listPullCommits)
	route("GET", repo+"/pulls/{number}/reviews", "pull_requests:read", listReviews)
	route("GET", repo+"/issues/{number}/timeline", "pull_requests:read", listTimeline)
	route("GET", repo+"/issues/{number}/comments", "pull_requests:read", listComments)
	route("POST", repo+"/issues/{number}/comments", "pull_requests:write", createComment)
	route("PATCH", repo+"/issues/comments/{id}", "pull_requests:write", editComment)
	route("POST", repo+"/issues/{number}/labels", "pull_requests:write", addLabels)
	route("DELETE", repo+"/issues/{number}/labels/{name}", "pull_requests:write", removeLabel)
	route("GET", repo+"/commits/{commit}/check-runs", "checks:read", listCheckRuns)
	route("POST", repo+"/check-runs", "checks:write", createCheckRun)
	route("PATCH", repo+"/check-runs/{id}", "checks:write", updateCheckRun)
	route("POST", repo+"/statuses/{commit}", "statuses:write", createStatus)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { notFound().write(w) })
	return mux
}

func (s *Server) admit(r *http.Request, need string, handle func(*request) reply) reply {
	q := &request{Request: r, s: s, grant: s.grantOf(bearer(r)), repo: s.repos[strings.ToLower(r.PathValue("owner")+"/"+r.PathValue("repo"))]}
	switch {
	case need == needsJWT && !signedByApp(r):
		return problem(http.StatusUnauthorized, "A JSON web token could not be decoded")
	case need == needsNothing, need == needsJWT:
	case q.grant.Login == "":
		return problem(http.StatusUnauthorized, "Bad credentials")
	case need == needsToken:
	case !q.grant.sees(q.repo):
		return notFound()
	case !q.grant.may(q.repo, need):
		return q.forbidden()
	case r.PathValue("number") != "":
		n := q.number("number")
		if n < 1 || n > int64(len(q.repo.pulls)) {
			return notFound()
		}
		q.pull = q.repo.pulls[n-1]
	}
	return handle(q)
}

func (q *request) forbidden() reply {
	if q.grant.Login == Bot {
		return problem(http.StatusForbidden, "Resource not accessible by integration")
	}
	return problem(http.StatusForbidden, "Resource not accessible by personal access token")
}

func (q *request) number(name string) int64 {
	n, _ := strconv.ParseInt(q.PathValue(name), 10, 64)
	return n
}

func (q *request) query(name string) string { return q.URL.Query().Get(name) }

func (q *request) count(name string, otherwise int) int {
	if n, err := strconv.Atoi(q.query(name)); err == nil && n > 0 {
		return n
	}
	return otherwise
}

func (q *request) decode(into any) bool { return json.NewDecoder(q.Body).Decode(into) == nil }

// page answers with the page of items that the request's page parameter names.
func page[T any](q *request, items []T, render func(T) object) reply {
	return pageBy(q, "page", items, render)
}

func pageBy[T any](q *request, parameter string, items []T, render func(T) object) reply {
	size, n := min(q.count("per_page", 30), q.s.pageSize), q.count(parameter, 1)
	list := []object{}
	for _, item := range items[min((n-1)*size, len(items)):min(n*size, len(items))] {
		list = append(list, render(item))
	}
	answer := ok(list)
	if query := q.URL.Query(); n*size < len(items) {
		query.Set(parameter, strconv.Itoa(n+1))
		answer.next = q.s.URL + q.URL.EscapedPath() + "?" + query.Encode()
	}
	return answer
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	if r.next != "" {
		w.Header().Set("Link", fmt.Sprintf(`<%s>; rel="next"`, r.next))
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(encode(r.body))
}

func ok(body any) reply      { return reply{status: http.StatusOK, body: body} }
func created(body any) reply { return reply{status: http.StatusCreated, body: body} }
func notFound() reply        { return problem(http.StatusNotFound, "Not Found") }
func unparsable() reply      { return problem(http.StatusBadRequest, "Problems parsing JSON") }

func problem(status int, message string) reply {
	return reply{status: status, body: object{"message": message, "documentation_url": "https://docs.github.com/rest"}}
}

func invalid(field, message string) reply {
	answer := problem(http.StatusUnprocessableEntity, "Validation Failed")
	answer.body.(object)["errors"] = []object{{"code": "custom", "field": field, "message": message}}
	return answer
}

func noSuchCommit(id string) reply {
	return problem(http.StatusUnprocessableEntity, "No commit found for SHA: "+id)
}
