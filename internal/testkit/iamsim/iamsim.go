// Package iamsim asks iam-simulate, an independent and offline evaluator of IAM
// policies, whether requests are allowed. tools/aws-rig.sh installs it.
package iamsim

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/cfn"
)

//go:embed simulate.js
var script string

// Decision is IAM's answer.
type Decision string

// The decisions.
const (
	Allowed Decision = "Allowed"
	// Denied is an explicit Deny, and NotAllowed the lack of an Allow.
	Denied     Decision = "ExplicitlyDenied"
	NotAllowed Decision = "ImplicitlyDenied"
)

// Request is one call by a session of a role.
type Request struct {
	// Role is the role's ARN.
	Role, Action string
	// Resource is an ARN, or "*" for an action that takes none.
	Resource string
	// Context has condition keys, beyond those that describe the caller and TLS.
	// A value is a string, or a []string for a key with many values.
	Context        map[string]any
	Policies       []json.RawMessage
	ResourcePolicy json.RawMessage
	SessionPolicy  json.RawMessage
}

// From makes a request with the policies that a template gives the role and the resource.
func From(template *cfn.Template, roleARN, action, resource string) Request {
	return Request{
		Role: roleARN, Action: action, Resource: resource,
		Policies: template.RolePolicies(roleARN), ResourcePolicy: template.ResourcePolicy(resource),
	}
}

func (r Request) String() string {
	return fmt.Sprintf("%s: %s on %s %v", r.Role[strings.LastIndex(r.Role, "/")+1:], r.Action, r.Resource, r.Context)
}

// Decide evaluates requests, all in one process. A malformed policy, an unknown
// action, or a resource that does not suit its action fails the test.
func Decide(t testing.TB, requests []Request) []Decision {
	t.Helper()
	modules := filepath.Join(testkit.Root(), ".tools", "npm", "node_modules")
	if _, err := os.Stat(filepath.Join(modules, "@cloud-copilot", "iam-simulate")); err != nil {
		t.Fatal("iam-simulate is not installed: run tools/aws-rig.sh")
	}
	simulations := make([]simulation, len(requests))
	for i, request := range requests {
		simulations[i] = request.simulation()
	}
	input, err := json.Marshal(simulations)
	if err != nil {
		t.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd := exec.Command(testkit.Program(t, "node"), "-e", script)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "NODE_PATH="+modules), bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	var answers []struct {
		Decision Decision
		Error    string
	}
	if err != nil || json.Unmarshal(output, &answers) != nil || len(answers) != len(requests) {
		t.Fatalf("iam-simulate: %v\n%s%s", err, output, &stderr)
	}
	decisions := make([]Decision, len(answers))
	for i, answer := range answers {
		if decisions[i] = answer.Decision; answer.Error != "" {
			t.Errorf("iam-simulate refuses %s: %s", requests[i], answer.Error)
		}
	}
	return decisions
}

// Expect fails the test for each request in allowed that is not, and each in refused that is.
func Expect(t testing.TB, allowed, refused []Request) {
	t.Helper()
	requests := append(append([]Request{}, allowed...), refused...)
	for i, decision := range Decide(t, requests) {
		if (decision == Allowed) != (i < len(allowed)) {
			t.Errorf("%s is %s", requests[i], decision)
		}
	}
}

type simulation struct {
	Request struct {
		Principal string `json:"principal"`
		Action    string `json:"action"`
		Resource  struct {
			ARN     string `json:"resource"`
			Account string `json:"accountId"`
		} `json:"resource"`
		Context map[string]any `json:"contextVariables"`
	} `json:"request"`
	Identity []policy        `json:"identityPolicies"`
	Resource json.RawMessage `json:"resourcePolicy,omitempty"`
	Session  json.RawMessage `json:"sessionPolicy,omitempty"`
	SCPs     [0]policy       `json:"serviceControlPolicies"`
	RCPs     [0]policy       `json:"resourceControlPolicies"`
}

type policy struct {
	Name   string          `json:"name"`
	Policy json.RawMessage `json:"policy"`
}

func (r Request) simulation() simulation {
	s := simulation{Identity: []policy{}, Resource: r.ResourcePolicy, Session: r.SessionPolicy}
	for i, document := range r.Policies {
		s.Identity = append(s.Identity, policy{fmt.Sprint("policy", i), document})
	}
	caller := account(r.Role)
	s.Request.Principal = "arn:aws:sts::" + caller + ":assumed-role" + r.Role[strings.LastIndex(r.Role, "/"):] + "/session"
	s.Request.Action = r.Action
	s.Request.Resource.ARN = cmp.Or(r.Resource, "*")
	// A bucket's ARN has no account.
	s.Request.Resource.Account = cmp.Or(account(r.Resource), caller)
	s.Request.Context = map[string]any{"aws:PrincipalArn": r.Role, "aws:PrincipalAccount": caller, "aws:SecureTransport": "true"}
	maps.Copy(s.Request.Context, r.Context)
	return s
}

func account(arn string) string {
	if parts := strings.Split(arn, ":"); len(parts) > 5 {
		return parts[4]
	}
	return ""
}
