package deployment

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
)

// AWS holds the keys that only cdk deploy reads.
type AWS struct {
	Runner Runners `yaml:"runner" json:"runner,omitzero"`
	Cloud  Cloud   `yaml:"aws" json:"aws,omitzero"`
}

// Platform is the service on which a job runs.
type Platform string

const (
	CodeBuild Platform = "codebuild"
	Fargate   Platform = "fargate"
	Lambda    Platform = "lambda"
)

// Runners gives each kind of run its platform. Checkouts use Deploy's.
type Runners struct {
	Deploy  Platform `yaml:"deploy" json:"deploy,omitempty"`
	Preview Platform `yaml:"preview" json:"preview,omitempty"`
	Drift   Platform `yaml:"drift" json:"drift,omitempty"`
}

// UnmarshalYAML also reads a single name. A bare "lambda" moves drift checks
// only: a deploy that outlasts 15 minutes is cut short, so it must be asked for.
func (r *Runners) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.ScalarNode {
		type fields Runners
		return node.Decode((*fields)(r))
	}
	name := Platform(strings.TrimSpace(node.Value))
	*r = Runners{Deploy: name, Preview: name, Drift: name}
	if name == Lambda {
		r.Deploy, r.Preview = CodeBuild, CodeBuild
	}
	return nil
}

type Cloud struct {
	// Account and Region pin where cdk deploy goes. Empty follows the caller's profile.
	Account string `yaml:"account" json:"account,omitempty"`
	Region  string `yaml:"region" json:"region,omitempty"`
	// Architecture is one for all jobs, because a plan applies only on the CPU that made it.
	Architecture string  `yaml:"architecture" json:"architecture,omitempty"`
	CodeBuild    Compute `yaml:"codebuild" json:"codebuild,omitzero"`
	Fargate      Compute `yaml:"fargate" json:"fargate,omitzero"`
	Lambda       Compute `yaml:"lambda" json:"lambda,omitzero"`
	VPC          *VPC    `yaml:"vpc" json:"vpc,omitempty"`
	Domain       *Domain `yaml:"domain" json:"domain,omitempty"`
	// CreateRoles makes a plan and an apply role in this account, for rules that name none.
	CreateRoles *OwnRoles `yaml:"create_roles" json:"create_roles,omitempty"`
	// Recovery has patterns of the role ARNs that may use the bucket, table and key directly.
	Recovery   []string `yaml:"recovery" json:"recovery,omitempty"`
	AlarmEmail string   `yaml:"alarm_email" json:"alarm_email,omitempty"`
	// Dashboard and FastCheckout are on unless set to false. FastCheckout uses
	// CodeBuild's Lambda compute, which some regions lack.
	Dashboard    *bool `yaml:"dashboard" json:"dashboard,omitempty"`
	FastCheckout *bool `yaml:"fast_checkout" json:"fast_checkout,omitempty"`
	// LogDays is how long CloudWatch keeps logs.
	LogDays int `yaml:"log_days" json:"log_days,omitempty"`
	// RunDays is how long a run's plans and job logs are kept. State never expires.
	RunDays int `yaml:"run_days" json:"run_days,omitempty"`
}

// Compute sizes the jobs of one platform.
type Compute struct {
	Size    string        `yaml:"size" json:"size,omitempty"`
	Timeout time.Duration `yaml:"timeout" json:"timeout,omitempty"`
	// Image replaces the stock image. For Lambda it is in a private ECR repository.
	Image string `yaml:"image" json:"image,omitempty"`
}

// VPC is the operator's network, in which jobs then run.
type VPC struct {
	ID      string   `yaml:"id" json:"id"`
	Subnets []string `yaml:"subnets" json:"subnets"`
	// SecurityGroups default to a new one that lets nothing in.
	SecurityGroups []string `yaml:"security_groups" json:"security_groups,omitempty"`
	// PublicIP lets Fargate tasks out of subnets that have no NAT.
	PublicIP bool `yaml:"public_ip" json:"public_ip,omitempty"`
}

// OwnRoles describes the roles that the deployment creates.
type OwnRoles struct {
	// ApplyPolicies are managed policies: ARNs, or the names of AWS's own.
	ApplyPolicies []string `yaml:"apply_policies" json:"apply_policies"`
	// Buckets (names), Keys and Secrets (ARNs) are what both roles may read beyond their policies.
	Buckets []string `yaml:"buckets" json:"buckets,omitempty"`
	Keys    []string `yaml:"keys" json:"keys,omitempty"`
	Secrets []string `yaml:"secrets" json:"secrets,omitempty"`
}

// PrivateImage matches an image in a private ECR repository. Its groups are the
// account, the region, the repository, and the tag or digest with its separator.
var PrivateImage = regexp.MustCompile(`^(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/([a-z0-9._/-]+)(:[\w.-]+|@sha256:[0-9a-f]{64})$`)

// minRunDays leaves a plan in place well beyond the longest wait for its approval.
const minRunDays = 90

// logDays are the only periods that CloudWatch Logs accepts.
var logDays = []int{1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653}

var (
	accountShape = shape{`\d{12}`, "an account's 12 digits"}
	regionShape  = shape{`[a-z]{2,4}(-[a-z]+)+-\d+`, "a region such as eu-west-1"}
	imageShape   = shape{`[a-z0-9][\w.:/@-]*`, "an image such as example.com/team/runner:1.2"}
	vpcShape     = shape{`vpc-[0-9a-f]{8,17}`, "a VPC's id such as vpc-0a1b2c3d"}
	subnetShape  = shape{`subnet-[0-9a-f]{8,17}`, "a subnet's id such as subnet-0a1b2c3d"}
	groupShape   = shape{`sg-[0-9a-f]{8,17}`, "a security group's id such as sg-0a1b2c3d"}
	policyShape  = shape{`(arn:aws[a-z-]*:iam::(aws|\d{12}):policy/)?[\w+=,.@/-]+`, "a managed policy's ARN, or a name such as PowerUserAccess"}
	bucketShape  = shape{`[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]`, "a bucket's name"}
	keyShape     = shape{`arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+`, "a KMS key's ARN (an alias grants nothing)"}
	secretShape  = shape{`arn:aws[a-z-]*:(secretsmanager:[a-z0-9-]+:\d{12}:secret:|ssm:[a-z0-9-]+:\d{12}:parameter/)[\w/+=.@*?-]+`, "the ARN of a secret or of an SSM parameter"}
	roleShape    = shape{`arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/*-]*\w[\w+=,.@/*-]*`, "a role's ARN such as arn:aws:iam::111111111111:role/Admin"}
)

func (r *Runners) check(s section) {
	names := []string{string(CodeBuild), string(Fargate), string(Lambda)}
	if r.Deploy == r.Preview && r.Deploy == r.Drift && r.Deploy != "" && !slices.Contains(names, string(r.Deploy)) {
		s.choose((*string)(&r.Deploy), "runner", names...)
		return
	}
	s.in("deploy").choose((*string)(&r.Deploy), "runner", names...)
	s.in("preview").choose((*string)(&r.Preview), "runner", names...)
	s.in("drift").choose((*string)(&r.Drift), "runner", names...)
	if r.Preview == Lambda {
		s.in("preview").refuse("previews cannot run on lambda, which would reuse a sandbox that unreviewed code has touched: use codebuild or fargate")
	}
}

// check fills in defaults and refuses what CloudFormation would refuse much later.
func (c *Cloud) check(s section, runners Runners) {
	s.in("account").optional(c.Account, accountShape)
	s.in("region").optional(c.Region, regionShape)
	s.in("architecture").choose(&c.Architecture, "architecture", "amd64", "arm64")
	c.CodeBuild.check(s.in("codebuild"), 4*time.Hour, 36*time.Hour)
	c.Fargate.check(s.in("fargate"), 4*time.Hour, 36*time.Hour)
	c.Lambda.check(s.in("lambda"), 15*time.Minute, 15*time.Minute)
	if c.Lambda.Image != "" && !PrivateImage.MatchString(c.Lambda.Image) {
		s.in("lambda", "image").refuse("Lambda takes only images in a private ECR repository, with a tag or digest: ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG")
	}
	if c.VPC != nil {
		c.VPC.check(s.in("vpc"), runners)
	}
	if c.CreateRoles != nil {
		c.CreateRoles.check(s.in("create_roles"))
	}
	s.in("recovery").each(c.Recovery, roleShape)
	if addressOf(c.AlarmEmail) != c.AlarmEmail {
		s.in("alarm_email").refuse("%q is not an email address", c.AlarmEmail)
	}
	if c.LogDays = cmp.Or(c.LogDays, 90); !slices.Contains(logDays, c.LogDays) {
		s.in("log_days").refuse("CloudWatch cannot keep logs for %d days: use one of %s", c.LogDays, strings.Trim(fmt.Sprint(logDays), "[]"))
	}
	if c.RunDays = cmp.Or(c.RunDays, 400); c.RunDays < minRunDays {
		s.in("run_days").refuse("run_days must be at least %d, so that no plan expires while it waits for approval", minRunDays)
	}
}

func (c *Compute) check(s section, usual, longest time.Duration) {
	s.in("size").choose(&c.Size, "size", "small", "medium", "large")
	s.in("image").optional(c.Image, imageShape)
	c.Timeout = cmp.Or(c.Timeout, usual)
	if c.Timeout < 5*time.Minute || c.Timeout > longest || c.Timeout%time.Minute != 0 {
		s.in("timeout").refuse("the timeout must be whole minutes from 5m to %.0fm, not %s", longest.Minutes(), c.Timeout)
	}
}

func (v *VPC) check(s section, runners Runners) {
	s.in("id").require(v.ID, vpcShape)
	s.in("subnets").each(v.Subnets, subnetShape)
	s.in("security_groups").each(v.SecurityGroups, groupShape)
	if len(v.Subnets) < 1 || len(v.Subnets) > 16 {
		s.in("subnets").refuse("list from 1 to 16 subnets")
	}
	if len(v.SecurityGroups) > 5 {
		s.in("security_groups").refuse("list at most 5 security groups")
	}
	if v.PublicIP && runners != (Runners{Deploy: Fargate, Preview: Fargate, Drift: Fargate}) {
		s.in("public_ip").refuse("only Fargate tasks can have a public address: set runner: fargate, or use subnets with a NAT gateway")
	}
}

func (r *OwnRoles) check(s section) {
	if len(r.ApplyPolicies) < 1 || len(r.ApplyPolicies) > 10 {
		s.in("apply_policies").refuse("list from 1 to 10 managed policies for the apply role, such as apply_policies: [PowerUserAccess]")
	}
	s.in("apply_policies").each(r.ApplyPolicies, policyShape)
	s.in("buckets").each(r.Buckets, bucketShape)
	s.in("keys").each(r.Keys, keyShape)
	s.in("secrets").each(r.Secrets, secretShape)
}

// FunctionSecrets lists, by name, the secrets that each Lambda function reads.
// Its role is granted these, and doctor has it try them.
func (c *Config) FunctionSecrets() map[string][]Secret {
	var steps, broker []Secret
	slack := lo.FromPtr(c.Slack)
	web := []Secret{slack.SigningSecret, lo.FromPtr(c.Provider).ClientSecret}
	events := []Secret{slack.Token, slack.Webhook, lo.FromPtr(c.Email).Password}
	for _, r := range c.Repositories {
		// Select asks only a forge what has landed, so it needs no plain remote's token.
		if r.Provider != ProviderGit {
			steps = append(steps, r.Token, r.App)
		}
		broker = append(broker, r.Token, r.App, r.ModulesToken)
		web = append(web, cmp.Or(r.WebhookSecret, r.App))
		events = append(events, r.Token, r.App)
	}
	for _, r := range c.Rules {
		broker = slices.Concat(broker, secretsOf(r.Variables), secretsOf(r.Env))
		events = append(events, r.SlackWebhook)
	}
	return map[string][]Secret{"steps": distinct(steps), "broker": distinct(broker), "web": distinct(web), "events": distinct(events)}
}

// Domain serves the deployment on AWS at the host of its url.
type Domain struct {
	// Certificate is in ACM, in the deployment's region.
	Certificate string `yaml:"certificate" json:"certificate" jsonschema:"required"`
	// HostedZone is the id of the Route 53 zone that gets the record. Without it, the operator adds one.
	HostedZone string `yaml:"hosted_zone" json:"hosted_zone,omitempty"`
}

var (
	certificateShape = shape{`arn:aws[a-z-]*:acm:[a-z0-9-]+:\d{12}:certificate/[\w-]+`, "the ARN of a certificate in ACM"}
	zoneShape        = shape{`Z[A-Z0-9]{1,31}`, "a hosted zone's id such as Z0123456789ABCDEFGHIJ"}
	domainURLShape   = shape{`https://([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*`, "an address that aws.domain can serve: https and a name, with no port or path"}
)

func checkDomain(c *Config, s section) {
	if u, err := url.Parse(c.URL); err == nil && u.Path != "" && len(c.Registry) > 0 {
		s.in("url").refuse("the engines look for a registry at the root of its host, so url can have no path")
	}
	d := c.Cloud.Domain
	if d == nil {
		return
	}
	at := s.in("aws", "domain")
	if c.URL = strings.ToLower(c.URL); c.URL == "" {
		at.refuse("give the domain as the deployment's url, such as url: https://stepform.example.com")
	} else {
		s.in("url").require(c.URL, domainURLShape)
	}
	d.Certificate, d.HostedZone = strings.TrimSpace(d.Certificate), strings.TrimPrefix(strings.TrimSpace(d.HostedZone), "/hostedzone/")
	at.in("certificate").require(d.Certificate, certificateShape)
	at.in("hosted_zone").optional(d.HostedZone, zoneShape)
	if region := c.Cloud.Region; region != "" && certificateShape.matches(d.Certificate) && strings.Split(d.Certificate, ":")[3] != region {
		at.in("certificate").refuse("the certificate must be in the deployment's own region, %s", region)
	}
}
