package job

import (
	"encoding/json"
	"time"
)

// The broker's routes. Each takes a POST of JSON and may be repeated safely. A
// 4xx is final and carries a Refusal; a 429 or 5xx is worth another try.
const (
	RouteClaim       = "/v1/claim"        // ClaimRequest -> Claim
	RouteHeartbeat   = "/v1/heartbeat"    // Heartbeat -> Pulse
	RouteObject      = "/v1/object"       // ObjectRequest -> Link
	RouteCredentials = "/v1/credentials"  // CredentialsRequest -> Credentials
	RouteOutputs     = "/v1/outputs"      // OutputsRequest -> Outputs
	RouteStateRead   = "/v1/state/read"   // {} -> Link, with no URL when there is no state
	RouteStateUpload = "/v1/state/upload" // {} -> StateUpload
	RouteStateCommit = "/v1/state/commit" // StateCommit -> {}
	RouteStateLock   = "/v1/state/lock"   // Lock -> LockAnswer
	RouteStateUnlock = "/v1/state/unlock" // Lock -> {}
	RouteFinish      = "/v1/finish"       // Result -> {}
)

// Every call names its job, and every call after the claim proves it. The
// Authorization header is left to AWS's signature.
const (
	HeaderID     = "X-Stepform-Job"
	HeaderSecret = "X-Stepform-Secret"
)

// Refusal is the body of a failed call.
type Refusal struct {
	Error string `json:"error"`
}

// Refused is an answer that another try would not change.
type Refused struct {
	Status int
	Reason string
	// ByBroker is false when something in front of the broker answered.
	ByBroker bool
}

func (r *Refused) Error() string { return r.Reason }

// ClaimRequest takes a job. Nonce is random for each process, which tells a
// repeated request from a second claimant.
type ClaimRequest struct {
	Nonce string `json:"nonce"`
	// Format is the latest that the runner reads. One of format 1 leaves it out.
	Format int `json:"format,omitempty"`
}

// Claim is the job. A job that is no longer wanted is refused with 410, and
// its runner then ends quietly.
type Claim struct {
	Secret      string      `json:"secret"`
	Description Description `json:"description"`
}

// MaxChunk bounds Heartbeat.Log in bytes.
const MaxChunk = 512 << 10

// Heartbeat renews the job's lease. Chunks that have log text are numbered from 0.
type Heartbeat struct {
	Chunk int    `json:"chunk"`
	Log   []byte `json:"log,omitempty"`
}

// Pulse answers a heartbeat.
type Pulse struct {
	Cancel bool `json:"cancel"`
}

// ObjectRequest asks for a link to one of the job's objects.
type ObjectRequest struct {
	Object Object `json:"object"`
	Write  bool   `json:"write,omitempty"`
}

// Link is a short-lived URL for a plain GET, or a PUT with a Content-Length.
type Link struct {
	URL string `json:"url,omitempty"`
}

// CredentialsRequest asks for the job's own role, or for a named profile's.
type CredentialsRequest struct {
	Profile string `json:"profile,omitempty"`
}

// Credentials is an AWS session.
type Credentials struct {
	AccessKeyID     string    `json:"access_key_id"`
	SecretAccessKey string    `json:"secret_access_key"`
	SessionToken    string    `json:"session_token"`
	Expiration      time.Time `json:"expiration"`
}

// OutputsRequest asks for the outputs of a stack in the job's Stack.Reads.
type OutputsRequest struct {
	Stack string `json:"stack"`
}

// Outputs is a state file with outputs and no resources, or nothing when the
// stack has no state yet.
type Outputs struct {
	State json.RawMessage `json:"state,omitempty"`
}

// StateUpload is a place for a new version of kept state.
type StateUpload struct {
	Upload string `json:"upload"`
	Link
}

// StateCommit makes an upload the current state.
type StateCommit struct {
	Upload  string `json:"upload"`
	Lineage string `json:"lineage"`
	Serial  uint64 `json:"serial"`
}

// Lock is the engine's lock on kept state.
type Lock struct {
	ID string `json:"id"`
}

// LockAnswer has the holder when the lock is somebody else's.
type LockAnswer struct {
	Holder *LockHolder `json:"holder,omitempty"`
}

// LockHolder says who holds a lock.
type LockHolder struct {
	ID    string    `json:"id"`
	Run   string    `json:"run"`
	Since time.Time `json:"since"`
}
