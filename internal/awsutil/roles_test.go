package awsutil

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const applyRole = "arn:aws:iam::222222222222:role/apply"

var own = OwnResources{
	Name: "stepform", StateMachine: "arn:aws:states:eu-west-1:111111111111:stateMachine:stepform",
	Table: "records", Bucket: "objects", Key: "1234",
	Secrets: []deployment.Secret{"env:A", "secretsmanager:db#a", "secretsmanager:db#b", "ssm:/a/b"}, ApplyRoles: []string{applyRole},
}

// mint returns the last request that reached an STS which packs policies of up to limit characters.
func mint(t *testing.T, own OwnResources, s Session, limit int) url.Values {
	var form url.Values
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		if form = r.PostForm; len(form.Get("Policy")) > limit {
			http.Error(w, `<ErrorResponse><Error><Code>PackedPolicyTooLarge</Code></Error></ErrorResponse>`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>
			<SessionToken>c</SessionToken><Expiration>2030-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`)
	})
	got, err := NewMinter(own).Mint(t.Context(), s)
	want := job.Credentials{AccessKeyID: "a", SecretAccessKey: "b", SessionToken: "c", Expiration: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	if got != want || err != nil {
		t.Fatalf("got %+v, %v", got, err)
	}
	return form
}

func TestSessionSaysWhoAndWhy(t *testing.T) {
	form := mint(t, OwnResources{}, Session{applyRole, "r1", "acme/infra", "envs/prod@eu", job.Apply, "ana@example.com"}, 0)
	for name, want := range map[string]string{
		"RoleArn": applyRole, "RoleSessionName": "sf=r1,envs.prod@eu,ana@example.com", "SourceIdentity": "ana@example.com",
		"DurationSeconds": "3600", "Tags.member.3.Key": "stepform:stack", "Tags.member.3.Value": "envs/prod@eu",
		"Tags.member.5.Value": "ana@example.com",
	} {
		if got := form.Get(name); got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
}

func TestPolicyShrinksWhenSTSCannotPackIt(t *testing.T) {
	least := own.Policy(job.Plan, 0)
	if got := mint(t, own, Session{Role: applyRole, Run: "r", Kind: job.Plan}, len(least)).Get("Policy"); got != least || !strings.Contains(got, ":::objects/*") {
		t.Errorf("got %s", got)
	}
}

func TestLongNamesKeepEveryPart(t *testing.T) {
	s := Session{Run: "20261225-073414-abcdef", Stack: "services/payments/europe/production", Approver: "arn:aws:sts::111111111111:assumed-role/Admin/ana.lopez@example.com"}
	if got := s.name(); got != "sf=20261225-073414-abcdef,s.payments.europe.production,ana.lopez" {
		t.Errorf("got %s", got)
	}
}

func TestLabelsFitSTS(t *testing.T) {
	name, tag := regexp.MustCompile(`^[\w+=,.@-]{2,64}$`), regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]{1,256}$`)
	text := rapid.OneOf(rapid.String(), rapid.StringN(250, 300, -1), rapid.StringMatching(`(arn:)?[a-z@/:]{0,80}`))
	for seed := range 300 {
		s := Session{Run: text.Example(seed), Repository: text.Example(seed + 1), Stack: text.Example(seed + 2), Approver: text.Example(seed + 3)}
		if !name.MatchString(s.name()) || !name.MatchString(s.sourceIdentity()) {
			t.Fatalf("%+v: %q, %q", s, s.name(), s.sourceIdentity())
		}
		for _, got := range s.tags() {
			if !tag.MatchString(*got.Value) {
				t.Fatalf("%s = %q", *got.Key, *got.Value)
			}
		}
	}
}

func TestPolicy(t *testing.T) {
	var p policy
	if err := json.Unmarshal([]byte(own.Policy(job.Preview, MaxSessionPolicy)), &p); err != nil || len(p.Statement) != 4 {
		t.Fatalf("got %+v, %v", p, err)
	}
	denied := p.Statement[1].Resource
	if !slices.Equal(denied[len(denied)-3:], []string{
		"arn:aws:kms:eu-west-1:111111111111:key/1234",
		"arn:aws:secretsmanager:eu-west-1:111111111111:secret:db-??????",
		"arn:aws:ssm:eu-west-1:111111111111:parameter/a/b",
	}) || p.Statement[2].Resource[0] != applyRole {
		t.Errorf("got %+v", p)
	}
	if got := own.Policy(job.Apply, MaxSessionPolicy); strings.Contains(got, applyRole) {
		t.Errorf("an apply may not assume an apply role: %s", got)
	}
}

func TestNoPathLeadsToANamedParameter(t *testing.T) {
	const byPath = `"Action":"ssm:GetParametersByPath","Resource":["arn:aws:ssm:eu-west-1:111111111111:*"`
	other := own
	other.Secrets = []deployment.Secret{"ssm:arn:aws:ssm:us-east-1:222222222222:parameter/a"}
	if least, abroad := own.Policy(job.Preview, 0), other.Policy(job.Preview, MaxSessionPolicy); !strings.Contains(least, byPath) ||
		!strings.Contains(abroad, byPath+`,"arn:aws:ssm:us-east-1:222222222222:*"]`) {
		t.Errorf("got %s\nand %s", least, abroad)
	}
	other.Secrets = []deployment.Secret{"secretsmanager:db"}
	if got := other.Policy(job.Preview, MaxSessionPolicy); strings.Contains(got, "ssm") {
		t.Errorf("without a parameter to guard: %s", got)
	}
}

func TestLargestDeploymentFits(t *testing.T) {
	name := strings.Repeat("n", 24)
	big := OwnResources{
		Name: name, StateMachine: "arn:aws-us-gov:states:us-gov-southeast-1:111111111111:stateMachine:" + name,
		Table: strings.Repeat("t", 63), Bucket: strings.Repeat("b", 63), Key: strings.Repeat("k", 36),
	}
	for i := range 100 {
		big.ApplyRoles = append(big.ApplyRoles, fmt.Sprint(applyRole, i))
		big.Secrets = append(big.Secrets, deployment.Secret(fmt.Sprint("ssm:/", i)))
	}
	if got := big.Policy(job.Plan, MaxSessionPolicy); len(got) > MaxSessionPolicy || !strings.Contains(got, big.Key) || !strings.Contains(got, applyRole+"0") {
		t.Errorf("%d characters: %s", len(got), got)
	}
}
