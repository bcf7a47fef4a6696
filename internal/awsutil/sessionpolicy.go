package awsutil

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
)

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
		text, _ := json.Marshal(p) // Strings always marshal.
		return string(text)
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
