package job

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"
	"sync"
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
	// Encrypted leads to the whole state instead, if only a reader with the key can take it apart.
	Encrypted Link `json:"encrypted,omitzero"`
	// Withheld is true when a preview was not given the sensitive outputs, or an encrypted state.
	Withheld bool `json:"withheld,omitempty"`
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

// RouteToken takes a TokenRequest and gives a Token.
const RouteToken = "/v1/token"

// Identity tells a job which tokens it gets, and whom they let it act as.
type Identity struct {
	Tokens []TokenUse `json:"tokens"`
	Google *Google    `json:"google,omitempty"`
	Azure  *Azure     `json:"azure,omitempty"`
}

// TokenUse names a token, and any further variables for its text and its file.
type TokenUse struct {
	Name    string `json:"name"`
	Env     string `json:"env,omitempty"`
	FileEnv string `json:"file_env,omitempty"`
}

// Google says where a token is exchanged. ServiceAccount may be empty.
type Google struct {
	Token          string `json:"token"`
	Provider       string `json:"provider"`
	ServiceAccount string `json:"service_account,omitempty"`
}

// Azure says whose federated credential a token is.
type Azure struct {
	Token          string `json:"token"`
	TenantID       string `json:"tenant_id"`
	SubscriptionID string `json:"subscription_id,omitempty"`
	ClientID       string `json:"client_id"`
}

// TokenRequest asks for one of Identity.Tokens. The rule decides its audience.
type TokenRequest struct {
	Name string `json:"name"`
}

// Token is a signed OIDC token.
type Token struct {
	JWT     string    `json:"jwt"`
	Subject string    `json:"subject"`
	Expires time.Time `json:"expires"`
}

// RouteProvider is the route of the provider store.
const RouteProvider = "/v1/provider" // ProviderRequest -> Link

// Providers tells a job about the provider store. A job without it has only its own disk.
type Providers struct {
	// Add is false for a job that may only read.
	Add bool `json:"add,omitempty"`
}

// Provider names one release of a provider for one platform.
type Provider struct {
	// Address is host/namespace/type.
	Address  string `json:"address"`
	Version  string `json:"version"`
	Platform string `json:"platform"`
}

var pathForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[0-9A-Za-z][0-9A-Za-z.:_+-]*/){4}[a-z0-9]+_[a-z0-9]+$`)
})

// Path is the provider's place in a plugin cache. It is empty unless every field is well formed.
func (p Provider) Path() string {
	path := p.Address + "/" + p.Version + "/" + p.Platform
	if len(path) > 300 || strings.Count(p.Address, "/") != 2 || !pathForm().MatchString(path) {
		return ""
	}
	return path
}

// Package names a provider as a store has it: unpacked, or as the zip that its registry served.
type Package struct {
	Provider
	// Hash is the "h1:" of an unpacked package, and empty for the zip.
	Hash string `json:"hash,omitempty"`
}

// Key is the package's name in a store. It is empty unless every field is well formed.
func (p Package) Key() string {
	encoded, isH1 := strings.CutPrefix(p.Hash, "h1:")
	sum, _ := base64.StdEncoding.DecodeString(encoded)
	switch {
	case p.Path() == "":
	case p.Hash == "":
		return p.Path() + ".zip"
	case isH1 && len(sum) == sha256.Size && base64.StdEncoding.EncodeToString(sum) == encoded:
		return p.Path() + "/" + hex.EncodeToString(sum)
	}
	return ""
}

// ProviderRequest asks for a link to a package. An unpacked one is a tar in Zstandard.
// Whoever reads either kind must have it checked against a lock file.
type ProviderRequest struct {
	Package
	Write bool `json:"write,omitempty"`
}

// The broker's routes for a checkout that publishes tags.
const (
	RouteModuleUpload  = "/v1/module/upload"  // {} -> Link
	RouteModulePublish = "/v1/module/publish" // TaggedModule -> ModuleAnswer
)

// Registry lets a job read the deployment's modules.
type Registry struct {
	// Host is the registry's name in a module's source, with its port if it has one.
	Host string `json:"host"`
	// Token is good for the registry alone, and only while the job runs.
	Token string `json:"token"`
}

// Tag is a Git tag that names a version of a module, or of several.
type Tag struct {
	// Name has no refs/tags/, and Commit is what it pointed to when it was seen.
	Name    string `json:"name"`
	Commit  string `json:"commit"`
	Version string `json:"version"`
	// Module and Directory both have a * where the tag is for every module that fits.
	Module    string `json:"module"`
	Directory string `json:"directory"`
}

// TaggedModule publishes the job's last upload, or says why there is none.
type TaggedModule struct {
	// Tag is an index in Source.Tags.
	Tag     int    `json:"tag"`
	Module  string `json:"module"`
	Problem string `json:"problem,omitempty"`
}

// ModuleAnswer says why a module was not published. It is empty if it was.
type ModuleAnswer struct {
	Problem string `json:"problem,omitempty"`
}
