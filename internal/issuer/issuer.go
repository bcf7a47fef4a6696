// Package issuer makes a deployment an OIDC issuer, so that other clouds can
// trust its jobs without a stored key. It signs their tokens, and publishes the
// discovery document and the public keys by which those are checked.
package issuer

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/stepform/stepform/internal/job"
)

const (
	// Life is how long a token lasts.
	Life = 15 * time.Minute
	// skew allows for a verifier whose clock is behind.
	skew = 30 * time.Second
)

// Key is an RSA key whose private half may be out of reach.
type Key interface {
	ID() string
	Public(context.Context) (*rsa.PublicKey, error)
	// Sign makes a PKCS #1 v1.5 signature of a SHA-256 digest.
	Sign(ctx context.Context, digest []byte) ([]byte, error)
}

type Issuer struct {
	// URL returns the issuer's identifier, with no final slash.
	URL func(context.Context) (string, error)
	// Keys returns the keys to publish. The first one signs.
	Keys func(context.Context) ([]Key, error)
	Now  func() time.Time
}

// Job is what a token says about its holder.
type Job struct {
	Deployment string `json:"deployment"`
	Repository string `json:"repository"`
	Stack      string `json:"stack"`
	// Kind is preview, drift, plan, apply or unlock.
	Kind   string `json:"job"`
	Group  string `json:"trust_group,omitempty"`
	Run    string `json:"run"`
	Commit string `json:"commit,omitempty"`
	Actor  string `json:"actor,omitempty"`
	// PullRequest is the number of the one that a preview plans.
	PullRequest string `json:"pull_request,omitempty"`
	// Digest and Approvers are those of an apply's plan.
	Digest    string   `json:"digest,omitempty"`
	Approvers []string `json:"approvers,omitempty"`
}

// claims has a single audience as text, the form that every verifier reads.
type claims struct {
	jwt.RegisteredClaims
	Audience string `json:"aud"`
	Job
}

// Token signs a token for one audience.
func (i *Issuer) Token(ctx context.Context, subject, audience string, holder Job) (job.Token, error) {
	url, err := i.URL(ctx)
	if err != nil {
		return job.Token{}, fmt.Errorf("finding the issuer's address: %w", err)
	}
	keys, err := i.Keys(ctx)
	if err != nil {
		return job.Token{}, err
	} else if len(keys) == 0 {
		return job.Token{}, errors.New("the issuer has no key")
	}
	now := i.Now().Truncate(time.Second)
	issued := jwt.NewNumericDate(now.Add(-skew))
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, claims{Audience: audience, Job: holder, RegisteredClaims: jwt.RegisteredClaims{
		Issuer: url, Subject: subject, ID: rand.Text(), IssuedAt: issued, NotBefore: issued, ExpiresAt: jwt.NewNumericDate(now.Add(Life)),
	}})
	token.Header["kid"] = keys[0].ID()
	text, err := token.SigningString()
	if err != nil {
		return job.Token{}, err
	}
	digest := sha256.Sum256([]byte(text))
	signature, err := keys[0].Sign(ctx, digest[:])
	if err != nil {
		return job.Token{}, fmt.Errorf("signing a token: %w", err)
	}
	return job.Token{JWT: text + "." + base64.RawURLEncoding.EncodeToString(signature), Subject: subject, Expires: now.Add(Life)}, nil
}

const (
	// MaxSubject is the most bytes that Google takes as google.subject.
	MaxSubject = 127
	// nameRoom is what the longest kind leaves for two names, so that a stack
	// has one spelling in all of its subjects.
	nameRoom = MaxSubject - len("repo::stack::job:preview")
	// repositoryRoom keeps a long repository's name from crowding out its stacks'.
	repositoryRoom = 60
)

// Subject names the job's repository, stack and kind.
func (j Job) Subject() string { return j.subject("stack", j.Stack) }

// GroupSubject has the job's group in place of its stack, for a cloud that
// matches subjects exactly and takes few. Without a group it is Subject.
func (j Job) GroupSubject() string {
	if j.Group == "" {
		return j.Subject()
	}
	return j.subject("group", j.Group)
}

func (j Job) subject(label, name string) string {
	repository := shorten(escape(j.Repository), repositoryRoom)
	return "repo:" + repository + ":" + label + ":" + shorten(escape(name), nameRoom-len(repository)) + ":job:" + j.Kind
}

// escape leaves no colon, wildcard or tilde, so no name can pass for another subject.
func escape(name string) string {
	var out strings.Builder
	for _, b := range []byte(name) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("/._@-", b) >= 0 {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}

// shorten ends a name that is too long with a hash of all of it.
func shorten(name string, room int) string {
	if len(name) <= room {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	tail := fmt.Sprintf("~%x", sum[:16])
	return name[:room-len(tail)] + tail
}
