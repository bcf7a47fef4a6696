package codecommittest

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// Identity is whom an access key stands for. It may do anything in its own
// account that its session policy, if it has one, allows.
type Identity struct {
	ARN string
	// Secret checks Git's passwords. Without it only their form and age are checked.
	Secret string

	token  string
	policy *policy
}

type policy struct {
	Statement []struct {
		Effect, Resource string
		Action           []string
	}
}

func (i Identity) may(action string, r *Repo) bool {
	if i.policy == nil {
		return true
	}
	for _, statement := range i.policy.Statement {
		if covered, _ := path.Match(statement.Resource, r.ARN); covered && statement.Effect == "Allow" &&
			slices.ContainsFunc(statement.Action, func(pattern string) bool {
				named, _ := path.Match(pattern, "codecommit:"+action)
				return named
			}) {
			return true
		}
	}
	return false
}

// Identify has a function asked about keys that this server did not issue, such as another STS's.
func (s *Server) Identify(identify func(accessKey string) (Identity, bool)) {
	defer s.lock()()
	s.identify = identify
}

// Trust takes every key that this server did not issue for an ARN's, and waives its secret.
func (s *Server) Trust(arn string) {
	s.Identify(func(string) (Identity, bool) { return Identity{ARN: arn}, true })
}

// Skew has Git's passwords judged as if it were later.
func (s *Server) Skew(by time.Duration) {
	defer s.lock()()
	s.skew = by
}

// SessionOf is the ARN of a role's session.
func SessionOf(role, name string) string {
	before, _, _ := strings.Cut(role, ":role/")
	return strings.Replace(before, ":iam:", ":sts:", 1) + ":assumed-role/" + path.Base(role) + "/" + name
}

func (s *Server) identity(accessKey, token string) (Identity, bool) {
	unlock := s.lock()
	known, issued := s.keys[accessKey]
	identify := s.identify
	unlock()
	if issued || identify == nil {
		return known, issued && (known.token == "" || known.token == token)
	}
	return identify(accessKey)
}

// caller reads who signed an API request, and for which region. The signature
// itself is the SDK's work, and is not checked.
func (s *Server) caller(r *http.Request, service string) (caller Identity, region string, ok bool) {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	scope := strings.Split(credential, "/")
	if len(scope) < 5 || scope[3] != service {
		return caller, "", false
	}
	caller, ok = s.identity(scope[0], r.Header.Get("X-Amz-Security-Token"))
	return caller, scope[2], ok
}

// repoFor returns nil for another account's caller: a name is looked up in the caller's own.
func (s *Server) repoFor(caller Identity, name string) *Repo {
	if !strings.Contains(caller.ARN, "::"+s.Account+":") {
		return nil
	}
	return s.repos[name]
}

// signed checks a Git password: a time without a zone, Z, and a signature.
func (s *Server) signed(password, secret, host, resource string) bool {
	stamp, signature, _ := strings.Cut(password, "Z")
	at, err := time.Parse("20060102T150405", stamp)
	if err != nil || len(signature) != 64 || time.Now().Add(s.skew).Sub(at).Abs() > 15*time.Minute {
		return false
	}
	sign := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	day := at.Format("20060102")
	canonical := sha256.Sum256([]byte(strings.Join([]string{"GIT", resource, "", "host:" + host, "", "host", ""}, "\n")))
	lines := []string{"AWS4-HMAC-SHA256", stamp, day + "/" + s.Region + "/codecommit/aws4_request", hex.EncodeToString(canonical[:])}
	key := sign(sign(sign(sign([]byte("AWS4"+secret), day), s.Region), "codecommit"), "aws4_request")
	return secret == "" || signature == hex.EncodeToString(sign(key, strings.Join(lines, "\n")))
}

// serveSTS lets anyone whom it knows assume any role.
func (s *Server) serveSTS(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<ErrorResponse><Error><Type>Sender</Type><Code>%s</Code></Error></ErrorResponse>", code)
	}
	w.Header().Set("Content-Type", "text/xml")
	caller, _, known := s.caller(r, "sts")
	switch action, text := r.PostFormValue("Action"), r.PostFormValue("Policy"); {
	case !known:
		refuse(http.StatusForbidden, "InvalidClientTokenId")
	case action == "GetCallerIdentity":
		fmt.Fprintf(w, "<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>%s</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>", caller.ARN)
	case action != "AssumeRole":
		refuse(http.StatusBadRequest, "InvalidAction")
	default:
		// A real token has characters that a URL would escape.
		session := Identity{ARN: SessionOf(r.PostFormValue("RoleArn"), r.PostFormValue("RoleSessionName")), Secret: rand.Text(), token: rand.Text() + "/+="}
		if text != "" && (len(text) > 2048 || json.Unmarshal([]byte(text), &session.policy) != nil) {
			refuse(http.StatusBadRequest, "MalformedPolicyDocument")
			return
		}
		key := "ASIA" + rand.Text()[:16]
		defer s.lock()()
		s.keys[key] = session
		fmt.Fprintf(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
			"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
			key, session.Secret, session.token, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}
}
