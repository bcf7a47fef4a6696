package awsutil

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// SessionLifetime is the most that STS gives a role assumed from another role.
const SessionLifetime = time.Hour

// Session says which role to assume, and on whose behalf.
type Session struct {
	Role, Run, Repository, Stack string
	Kind                         job.Kind
	// Approver is empty for a job that needed no approval.
	Approver string
}

// Minter assumes jobs' roles with the process's own credentials. A session says in
// CloudTrail which run, stack and approver it serves, and carries a policy that
// keeps it away from the deployment's own resources.
type Minter struct {
	own OwnResources
	aws LazyConfig
}

// NewMinter returns a Minter that turns to AWS at its first session.
func NewMinter(own OwnResources) *Minter { return &Minter{own: own} }

// Mint returns a fresh session.
func (m *Minter) Mint(ctx context.Context, s Session) (job.Credentials, error) {
	cfg, err := m.aws.ForSTS(ctx)
	if err != nil {
		return job.Credentials{}, err
	}
	client := sts.NewFromConfig(cfg)
	input := &sts.AssumeRoleInput{
		RoleArn:         &s.Role,
		RoleSessionName: aws.String(s.name()),
		SourceIdentity:  aws.String(s.sourceIdentity()),
		Tags:            s.tags(),
		DurationSeconds: aws.Int32(int32(SessionLifetime.Seconds())),
	}
	var out *sts.AssumeRoleOutput
	// Policy and tags also share a limit after a compression that STS does not
	// document, so only STS can say whether they fit.
	for _, limit := range []int{MaxSessionPolicy, 0} {
		if policy := m.own.Policy(s.Kind, limit); policy != "" {
			input.Policy = &policy
		}
		out, err = client.AssumeRole(ctx, input)
		if _, tooLarge := errors.AsType[*types.PackedPolicyTooLargeException](err); !tooLarge {
			break
		}
		slog.Warn("STS cannot pack the session's policy, so it goes without its apply roles and secrets", "role", s.Role, "run", s.Run)
	}
	if err != nil {
		return job.Credentials{}, fmt.Errorf("assuming %s, which must trust sts:AssumeRole, sts:TagSession and sts:SetSourceIdentity: %w", s.Role, err)
	}
	if out.Credentials == nil {
		return job.Credentials{}, fmt.Errorf("assuming %s: STS returned no credentials", s.Role)
	}
	return job.Credentials{
		AccessKeyID:     aws.ToString(out.Credentials.AccessKeyId),
		SecretAccessKey: aws.ToString(out.Credentials.SecretAccessKey),
		SessionToken:    aws.ToString(out.Credentials.SessionToken),
		Expiration:      aws.ToTime(out.Credentials.Expiration),
	}, nil
}

// CanAssume reports whether the holder of credentials can go on to assume role.
func (m *Minter) CanAssume(ctx context.Context, from job.Credentials, role string) (bool, error) {
	cfg, err := m.aws.ForSTS(ctx)
	if err != nil {
		return false, err
	}
	cfg.Credentials = credentials.NewStaticCredentialsProvider(from.AccessKeyID, from.SecretAccessKey, from.SessionToken)
	_, err = sts.NewFromConfig(cfg).AssumeRole(ctx, &sts.AssumeRoleInput{
		RoleArn: &role, RoleSessionName: aws.String(SessionPrefix + "doctor"), DurationSeconds: aws.Int32(900),
	})
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && refusal.ErrorCode() == "AccessDenied" {
		return false, nil
	}
	return err == nil, err
}

// SessionPrefix begins the name of every session that a job gets.
const SessionPrefix = "sf="

// STS's limits, in characters.
const (
	maxName = 64
	maxTag  = 256
)

var (
	// A comma is allowed in a name too, but here it separates the parts.
	notInName = regexp.MustCompile(`[^\w+=.@-]`)
	notInTag  = regexp.MustCompile(`[^\p{L}\p{Z}\p{N}_.:/=+@-]`)
)

func nameText(s string) string {
	return notInName.ReplaceAllString(strings.ReplaceAll(s, "/", "."), "_")
}

// tail keeps the end, which is what tells one stack or ARN from the next.
func tail(s string, n int) string {
	runes := []rune(s)
	return string(runes[max(0, len(runes)-n):])
}

// who is the approver's email, or the last part of their ARN.
func (s Session) who() string {
	if strings.HasPrefix(s.Approver, "arn:") {
		return nameText(s.Approver[strings.LastIndexAny(s.Approver, ":/")+1:])
	}
	return nameText(s.Approver)
}

// name is "sf=RUN,STACK,APPROVER". The tags have each part in full.
func (s Session) name() string {
	name := SessionPrefix + text.Prefix(nameText(s.Run), 36) + ","
	room := maxName - len(name)
	stack, approver := nameText(s.Stack), ""
	if who := s.who(); who != "" {
		if len(stack)+1+len(who) > room {
			who, _, _ = strings.Cut(who, "@")
		}
		approver = text.Prefix(","+who, max(room/2, room-len(stack)))
	}
	return name + tail(stack, room-len(approver)) + approver
}

// sourceIdentity follows the session into every role that it goes on to assume.
func (s Session) sourceIdentity() string {
	if who := s.who(); len(who) >= 2 {
		return text.Prefix(who, maxName)
	}
	return text.Prefix("stepform-"+nameText(s.Run), maxName)
}

func (s Session) tags() []types.Tag {
	var tags []types.Tag
	for _, t := range [][2]string{
		{"run", s.Run}, {"repository", s.Repository}, {"stack", s.Stack}, {"job", string(s.Kind)}, {"approver", s.Approver},
	} {
		if t[1] != "" {
			value := tail(notInTag.ReplaceAllString(t[1], "_"), maxTag)
			tags = append(tags, types.Tag{Key: aws.String("stepform:" + t[0]), Value: &value})
		}
	}
	return tags
}

// MaxSessionPolicy is STS's limit on a session policy, in characters.
const MaxSessionPolicy = 2048

// OwnResources names a deployment's resources. It is zero for the embedded engine,
// whose sessions then carry no policy.
type OwnResources struct {
	// Name, with a hyphen, begins the name of each project, function, queue and log group.
	Name string
	// StateMachine is an ARN, which also gives the account and region.
	StateMachine string
	Table        string
	Bucket       string
	// Key is the KMS key's ARN or id.
	Key        string
	Secrets    []deployment.Secret
	ApplyRoles []string
}

type policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Effect   string
	Action   string
	Resource []string
}

// Policy returns the session policy for a kind of job. The deployment's own
// resources are always denied, as is reading by path where a parameter is named.
// Apply roles and then secrets are added for as long as the policy stays within limit.
func (o OwnResources) Policy(kind job.Kind, limit int) string {
	machine, err := arn.Parse(o.StateMachine)
	if err != nil {
		return ""
	}
	local := func(service, resource string) string {
		a := machine
		a.Service, a.Resource = service, resource
		return a.String()
	}
	name := strings.TrimPrefix(machine.Resource, "stateMachine:")
	bucket := "arn:" + machine.Partition + ":s3:::" + o.Bucket
	key := o.Key
	if !arn.IsARN(key) {
		key = local("kms", "key/"+key)
	}
	denied := []string{
		o.StateMachine, local("states", "execution:"+name+":*"), local("states", "execution:"+name+"/*"), local("states", "mapRun:"+name+"/*"),
		local("codebuild", "project/"+o.Name+"-*"),
		local("cloudformation", "stack/"+o.Name+"/*"),
		local("ecs", "task/"+o.Name+"-*"),
		local("logs", "log-group:/aws/*/"+o.Name+"-*"),
		local("sqs", o.Name+"-*"),
		local("lambda", "function:"+o.Name+"-*"),
		local("dynamodb", "table/"+o.Table), local("dynamodb", "table/"+o.Table+"/*"),
		// The functions' zips there hold the whole of deployment.yaml.
		"arn:" + machine.Partition + ":s3:::cdk-*-assets-" + machine.AccountID + "-" + machine.Region + "/*",
		bucket, bucket + "/*", key,
	}
	// IAM judges GetParametersByPath by the path alone, so a parameter's own denial does not stop it.
	var roles, paths []string
	if slices.ContainsFunc(o.Secrets, func(s deployment.Secret) bool { return strings.HasPrefix(string(s), deployment.SchemeSSM+":") }) {
		paths = []string{local("ssm", "*")}
	}
	render := func() string {
		p := policy{"2012-10-17", []statement{{"Allow", "*", []string{"*"}}, {"Deny", "*", denied}}}
		if len(roles) > 0 {
			p.Statement = append(p.Statement, statement{"Deny", "sts:AssumeRole", roles})
		}
		if len(paths) > 0 {
			p.Statement = append(p.Statement, statement{"Deny", "ssm:GetParametersByPath", paths})
		}
		rendered, _ := json.Marshal(p) // Strings always marshal.
		return string(rendered)
	}
	add := func(list *[]string, resource string) {
		if slices.Contains(*list, resource) {
			return
		}
		if *list = append(*list, resource); len(render()) > limit {
			*list = (*list)[:len(*list)-1]
		}
	}
	if kind != job.Apply {
		for _, role := range o.ApplyRoles {
			add(&roles, role)
		}
	}
	for _, s := range o.Secrets {
		switch scheme, id, _ := s.Parts(); {
		case scheme == deployment.SchemeSecretsManager && arn.IsARN(id):
			// The ARN may lack the six random characters at its end.
			add(&denied, id+"*")
		case scheme == deployment.SchemeSecretsManager:
			add(&denied, local("secretsmanager", "secret:"+id+"-??????"))
		case scheme == deployment.SchemeSSM && arn.IsARN(id):
			add(&paths, id[:strings.Index(id, ":parameter/")]+":*")
			add(&denied, id)
		case scheme == deployment.SchemeSSM:
			add(&denied, local("ssm", "parameter/"+strings.TrimPrefix(id, "/")))
		}
	}
	return render()
}
