package service

import "net/http"

// who is a set of the callers that every route is tried with.
type who int

const (
	anonymous who = 1 << iota
	// roleless is signed in, and in no team.
	roleless
	// elsewhere is an admin of dev/**. The next four have their roles on prod/**.
	elsewhere
	viewer
	planner
	approver
	pathAdmin
	admin

	pathAdmins = pathAdmin | admin
	approvers  = approver | pathAdmins
	planners   = planner | approvers
	viewers    = viewer | planners
	anyRole    = elsewhere | viewers
	signedIn   = roleless | anyRole
	anyone     = anonymous | signedIn
	// moduleReaders are the teams that may read or publish the module, and the deployment's admin.
	moduleReaders = viewer | pathAdmins
)

var names = map[who]string{
	anonymous: "anonymous", roleless: "roleless", elsewhere: "elsewhere", viewer: "viewer",
	planner: "planner", approver: "approver", pathAdmin: "path-admin", admin: "admin",
}

const everyRole = `version: 1
repositories:
  - {name: infra, provider: git, url: /srv/git/infra}
people:
  - {email: leaver@example.com}
  - {email: ann@example.com, teams: [approvers]}
  - {email: roleless@example.com}
  - {email: elsewhere@example.com, teams: [developers]}
  - {email: viewer@example.com, teams: [viewers]}
  - {email: planner@example.com, teams: [planners]}
  - {email: approver@example.com, teams: [approvers]}
  - {email: path-admin@example.com, teams: [owners]}
  - {email: admin@example.com}
admins: [admin@example.com]
access:
  - {match: "prod/**", teams: {viewers: viewer, planners: planner, approvers: approver, owners: admin}}
  - {match: "dev/**", teams: {developers: admin}}
rules: [{match: "**"}]
waivers: [approvers]
registry: [{module: acme/vpc/aws, read: [viewers], publish: [owners]}]
slack: {token: "env:TOKEN", signing_secret: "env:SIGNING", channel: "#deploys"}
`

// row is one request about the stack prod/db. Those whom it allows get status.
// The anonymous get 401, and the rest 403 or 404, unless it is open to anyone.
// In path and body, a $WORD is filled in by fixture.value.
type row struct {
	route, path, body string
	allows            who
	status            int
}

const (
	ok, moved = http.StatusOK, http.StatusSeeOther
	v1        = "/api/v1"
	modules   = "/registry/v1/modules/"
	loopback  = "?redirect_uri=http://127.0.0.1:1/&code_challenge_method=S256&code_challenge=0123456789012345678901234567890123456789012"
)

var rows = []row{
	{"/healthz", "", "", anyone, ok},
	{"GET " + v1 + "/openapi.json", "", "", anyone, ok},
	{"/api/", v1 + "/unknown", "", anyone, http.StatusNotFound},
	{"GET " + v1 + "/whoami", "", "", signedIn, ok},
	{"GET " + v1 + "/doctor", "", "", approvers | elsewhere, ok},
	{"GET " + v1 + "/repositories", "", "", signedIn, ok},
	{"GET " + v1 + "/stacks", "", "", anyRole, ok},
	{"GET " + v1 + "/audit", "", "", admin, ok},
	{"GET " + v1 + "/runs", "", "", signedIn, ok},
	{"POST " + v1 + "/runs", "", `{"stacks": ["prod/db"]}`, planners, ok},
	{"POST " + v1 + "/runs", "", `{"stacks": ["prod/db"], "kind": "unlock", "lock": "1"}`, pathAdmins, ok},
	{"GET " + v1 + "/runs/{run}", v1 + "/runs/$WAITING", "", anyRole, ok},
	{"GET " + v1 + "/runs/{run}/plan", v1 + "/runs/$WAITING/plan?stack=prod/db", "", viewers, ok},
	{"GET " + v1 + "/runs/{run}/diff", v1 + "/runs/$WAITING/diff?stack=prod/db", "", viewers, ok},
	{"GET " + v1 + "/runs/{run}/log", v1 + "/runs/$WAITING/log?stack=prod/db", "", viewers, ok},
	{"GET " + v1 + "/runs/{run}/errored-state", v1 + "/runs/$FAILED/errored-state?stack=prod/db", "", pathAdmins, ok},
	{"POST " + v1 + "/runs/{run}/approve", v1 + "/runs/$WAITING/approve", `{"plans": [{"stack": "prod/db"}]}`, approvers, ok},
	{"POST " + v1 + "/runs/{run}/reject", v1 + "/runs/$WAITING/reject", `{"plans": [{"stack": "prod/db"}]}`, approvers, ok},
	{"POST " + v1 + "/runs/{run}/cancel", v1 + "/runs/$WAITING/cancel", "", planners, ok},
	{"POST " + v1 + "/runs/{run}/retry", v1 + "/runs/$FAILED/retry", `{"stacks": ["prod/db"]}`, planners, ok},
	{"POST " + v1 + "/runs/{run}/resume", v1 + "/runs/$WAITING/resume", "", planners | elsewhere, ok},
	{"POST " + v1 + "/runs/{run}/waive", v1 + "/runs/$DENIED/waive", `{"plans": [{"stack": "prod/db"}], "reason": "a test"}`, approver, ok},
	{"POST " + v1 + "/uploads", "", "{}", planners | elsewhere, ok},
	{"GET " + v1 + "/signals", "", "", anyRole, ok},
	{"POST " + v1 + "/signals", "", `{"name": "ready"}`, planners | elsewhere, ok},
	{"POST " + v1 + "/signals", "", `{"name": "ready", "clear": true}`, planners | elsewhere, ok},
	{"GET " + v1 + "/drift", "", "", anyRole, ok},
	{"POST " + v1 + "/drift", "", `{"stacks": ["prod/db"]}`, planners, ok},
	{"POST " + v1 + "/drift", "", "", planners | elsewhere, ok},
	{"GET /metrics", "", "", anyRole, ok},
	{"GET " + v1 + "/freezes", "", "", signedIn, ok},
	{"POST " + v1 + "/freeze", "", `{"pattern": "held", "reason": "a test"}`, approvers | elsewhere, ok},
	{"GET " + v1 + "/freezes/lift", v1 + "/freezes/lift?pattern=$OWN_FREEZE", "", approvers | elsewhere, ok},
	{"GET " + v1 + "/freezes/lift", v1 + "/freezes/lift?pattern=$ANNS_FREEZE", "", admin, ok},
	{"POST " + v1 + "/unfreeze", "", `{"pattern": "$OWN_FREEZE"}`, approvers | elsewhere, ok},
	{"POST " + v1 + "/unfreeze", "", `{"pattern": "$ANNS_FREEZE"}`, admin, ok},
	{"GET " + v1 + "/state", v1 + "/state?stack=prod/db", "", pathAdmins, ok},
	{"GET " + v1 + "/state/history", v1 + "/state/history?stack=prod/db", "", pathAdmins, ok},
	{"POST " + v1 + "/state/upload", "", `{"stack": "prod/db"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/push", "", `{"stack": "prod/db", "upload": "$UPLOAD", "force": true}`, pathAdmins, ok},
	{"POST " + v1 + "/state/list", "", `{"stack": "prod/db"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/show", "", `{"stack": "prod/db", "address": "terraform_data.this"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/purge", "", `{"stack": "prod/db", "keep": 999}`, pathAdmins, http.StatusConflict},
	{"POST " + v1 + "/state/mv", "", `{"stack": "$PUSHED", "from": "terraform_data.this", "to": "terraform_data.that"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/rm", "", `{"stack": "$PUSHED", "addresses": ["terraform_data.this"]}`, pathAdmins, ok},
	{"POST " + v1 + "/state/move", "", `{"stack": "$PUSHED", "to": "$NEW"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/dismiss", "", `{"run": "$BLOCKED", "stack": "prod/db"}`, pathAdmins, ok},
	{"POST " + v1 + "/state/unlock", "", `{"stack": "prod/db"}`, pathAdmins, ok},
	{"GET " + v1 + "/tokens", "", "", signedIn, ok},
	{"GET " + v1 + "/tokens", v1 + "/tokens?all=true", "", admin, ok},
	{"POST " + v1 + "/tokens", "", "", signedIn, ok},
	{"POST " + v1 + "/tokens/revoke", "", `{"id": "$OWN_TOKEN"}`, signedIn, ok},
	{"POST " + v1 + "/tokens/revoke", "", `{"id": "$ANNS_TOKEN"}`, admin, ok},
	{"POST " + v1 + "/console-link", "", "", signedIn, ok},
	{"POST " + v1 + "/sign-out", "", "", signedIn, ok},
	{"POST " + v1 + "/sign-out", "", `{"name": "ann@example.com"}`, admin, ok},
	{"POST " + v1 + "/sign-out", "", `{"unpin": true}`, admin, ok},
	{"GET " + v1 + "/suspensions", "", "", admin, ok},
	{"POST " + v1 + "/suspend", "", `{"name": "$SUSPENDED"}`, admin, ok},
	{"POST " + v1 + "/reinstate", "", `{"name": "$SUSPENDED"}`, admin, ok},

	{"POST " + v1 + "/modules/upload", "", `{"module": "acme/vpc/aws", "version": "1.0.0"}`, pathAdmins, ok},
	{"POST " + v1 + "/modules/publish", "", `{"module": "acme/vpc/aws", "version": "1.0.0", "upload": "$ARCHIVE"}`, pathAdmins, ok},
	{"GET " + v1 + "/modules", "", "", signedIn, ok},
	{"GET " + v1 + "/modules/show", v1 + "/modules/show?module=acme/vpc/aws", "", moduleReaders, ok},
	{"GET " + modules + "{namespace}/{name}/{system}/versions", modules + "acme/vpc/aws/versions", "", moduleReaders, ok},
	{"GET " + modules + "{namespace}/{name}/{system}/{version}/download", modules + "acme/vpc/aws/1.0.0/download", "", moduleReaders, http.StatusNoContent},
	{"GET /modules", "", "", anyRole, ok},
	{"GET /modules/{namespace}/{name}/{system}", "/modules/acme/vpc/aws", "", moduleReaders, ok},
	{"GET /.well-known/terraform.json", "", "", anyone, ok},
	// No rule asks for a token.
	{"GET /.well-known/openid-configuration", "", "", anyone, http.StatusNotFound},
	{"GET /.well-known/jwks.json", "", "", anyone, http.StatusNotFound},

	{"GET /auth/login", "", "", signedIn, moved},
	{"GET /auth/callback", "/auth/callback?code=1&state=1", "", anyone, http.StatusForbidden},
	{"POST /auth/logout", "", "", anyone, ok},
	{"GET /auth/link/{secret}", "$LINK", "", anyone, ok},
	{"POST /auth/link/{secret}", "$LINK", "", anyone, moved},
	{"GET /auth/tokens", "", "", signedIn, ok},
	{"POST /auth/tokens", "", "", signedIn, ok},
	{"POST /auth/tokens/revoke", "", "id=$OWN_TOKEN", signedIn, moved},
	{"POST /auth/tokens/revoke", "", "id=$ANNS_TOKEN", admin, moved},
	{"GET /auth/authorize", "/auth/authorize" + loopback, "", signedIn, ok},
	{"POST /auth/authorize", "/auth/authorize" + loopback, "", signedIn, ok},
	{"POST /auth/exchange", "", "code=1", anyone, http.StatusBadRequest},

	{"/", "/unknown", "", anyRole, http.StatusNotFound},
	{"/", "$ASSET", "", anyone, ok},
	{"GET /{$}", "/", "", anyRole, ok},
	{"GET /runs", "", "", anyRole, ok},
	{"GET /runs/new", "", "", planners | elsewhere, ok},
	{"POST /runs", "", "stacks=prod/db", planners, moved},
	{"GET /runs/{run}", "/runs/$WAITING", "", anyRole, ok},
	{"GET /runs/{run}", "/runs/$WAITING?stack=prod/db", "", viewers, ok},
	{"GET /runs/{run}/plan", "/runs/$WAITING/plan?stack=prod/db", "", viewers, ok},
	{"GET /runs/{run}/log", "/runs/$WAITING/log?stack=prod/db", "", viewers, ok},
	{"POST /runs/{run}/decide", "/runs/$WAITING/decide", "approve=0:0:$DIGEST", approvers, moved},
	{"POST /runs/{run}/waive", "/runs/$FAILED/waive", "index=0&comment=test", approvers, http.StatusConflict},
	{"POST /runs/{run}/cancel", "/runs/$WAITING/cancel", "", planners, moved},
	{"POST /runs/{run}/retry", "/runs/$FAILED/retry", "index=0", planners, moved},
	{"POST /runs/{run}/decide", "/runs/$DENIED/decide", "waive=0:0:$DIGEST&comment=test", approver, moved},
	{"GET /drift", "", "", anyRole, ok},
	{"POST /drift/check", "", "", planners | elsewhere, moved},
	{"POST /drift/remediate", "", "stack=$DRIFTED", planners, moved},
	{"GET /stacks", "", "", anyRole, ok},
	{"GET /stacks/graph", "", "", anyRole, ok},
	{"GET /stacks/show", "/stacks/show?stack=prod/db", "", viewers, ok},
	{"POST /stacks/unlock", "", "stack=prod/db&lock=1", pathAdmins, moved},
	{"GET /freezes", "", "", anyRole, ok},
	{"POST /freezes", "", "pattern=held&reason=test", approvers | elsewhere, moved},
	{"GET /freezes/lift", "/freezes/lift?pattern=$OWN_FREEZE", "", approvers | elsewhere, ok},
	{"GET /freezes/lift", "/freezes/lift?pattern=$ANNS_FREEZE", "", admin, ok},
	{"POST /freezes/lift", "", "pattern=$OWN_FREEZE", approvers | elsewhere, moved},
	{"POST /freezes/lift", "", "pattern=$ANNS_FREEZE", admin, moved},
	{"GET /audit", "", "", admin, ok},
	{"GET /audit/export", "", "", admin, ok},
	{"GET /audit/export.jsonl", "", "", admin, ok},

	// These take signatures of their own, for which no role stands in.
	{"/approve/", "/approve/unsigned", "", anyone, http.StatusBadRequest},
	{"/webhooks/github", "", "{}", anyone, http.StatusUnauthorized},
	{"/slack/actions", "", "payload=1", anyone, http.StatusUnauthorized},
}
