//go:build deployed

package deployed

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/testkit/cfn"
	"github.com/stepform/stepform/internal/testkit/iamsim"
)

func localARN(service, resource string) string {
	return "arn:aws:" + service + ":" + awsenv.Region + ":" + account + ":" + resource
}

func (s *site) role(part string) string { return s.name + "-" + awsenv.Region + "-" + part }

// keyARN is the template's ARN of the key with that usage. The data's key states none.
func (s *site) keyARN(usage string) string {
	keys := s.template.OfType("AWS::KMS::Key")
	return keys[slices.IndexFunc(keys, func(key cfn.Resource) bool { return key.Properties.At("KeyUsage").String() == usage })].ARN
}

// needs lists what IAM is asked when a role makes a call, as each service's
// authorization reference has it. It is empty for a call that it does not know.
func (s *site) needs(c call) (requests []iamsim.Request) {
	need := func(action, resource string, context map[string]any) {
		request := iamsim.From(s.template, rolePrefix+c.role, action, resource)
		request.Context = context
		if request.ResourcePolicy == nil && c.service == "sts" {
			// The operator's own roles trust the broker as the template's do.
			request.ResourcePolicy = s.template.ResourcePolicy(rolePrefix + s.role("plan"))
		}
		requests = append(requests, request)
	}
	useKey := func(action, via string) {
		need(action, s.keyARN(""), map[string]any{
			"kms:ViaService": via + "." + awsenv.Region + ".amazonaws.com", "kms:CallerAccount": account,
		})
	}
	switch action := c.service + ":" + c.action; {
	case action == "dynamodb:TransactWriteItems":
		for _, part := range c.parts {
			need("dynamodb:"+part.verb+"Item", localARN("dynamodb", "table/"+part.table), nil)
		}
		useKey("kms:Decrypt", "dynamodb")
	case c.service == "dynamodb":
		need(action, localARN("dynamodb", "table/"+c.params.Get("TableName")), nil)
		useKey("kms:Decrypt", "dynamodb")
	case action == "kms:Sign", action == "kms:GetPublicKey":
		// moto refuses both on any other key.
		need(action, s.keyARN("SIGN_VERIFY"), nil)
	case c.service == "s3" && c.params.Has("list-type"):
		need("s3:ListBucket", "arn:aws:s3:::"+strings.Trim(c.path, "/"), nil)
	case c.service == "s3" && c.params.Has("delete"):
		for _, key := range c.params["delete"] {
			need("s3:DeleteObject", "arn:aws:s3:::"+strings.Trim(c.path, "/")+"/"+key, nil)
		}
	case c.service == "s3" && slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodPut}, c.method):
		bucket, _, _ := strings.Cut(c.path[1:], "/")
		action, keyAction := "s3:GetObject", "kms:Decrypt"
		if c.method == http.MethodPut {
			action, keyAction = "s3:PutObject", "kms:GenerateDataKey"
		}
		need(action, "arn:aws:s3:::"+c.path[1:], nil)
		if s.template.Find("AWS::S3::Bucket", bucket).Name != "" {
			useKey(keyAction, "s3")
			// Without this, a missing object would be a 403.
			need("s3:ListBucket", "arn:aws:s3:::"+bucket, nil)
		}
	case c.service == "states":
		need(action, cmp.Or(c.params.Get("stateMachineArn"), c.params.Get("executionArn"), "*"), nil)
	case action == "sts:AssumeRole":
		for parameter, action := range map[string]string{"RoleArn": action, "Tags.member.1.Key": "sts:TagSession", "SourceIdentity": "sts:SetSourceIdentity"} {
			if c.params.Has(parameter) {
				need(action, c.params.Get("RoleArn"), nil)
			}
		}
	case c.service == "sqs":
		need(action, localARN("sqs", path.Base(c.params.Get("QueueUrl"))), nil)
	case c.service == "codecommit":
		need(action, localARN("codecommit", cmp.Or(c.params.Get("repositoryName"), onCodeCommit)), nil)
	case c.path == "/v2/email/outbound-emails":
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, sent := range s.letters {
			// The sandbox asks about the recipient too.
			for _, identity := range []string{"example.com", sent.to} {
				need("ses:SendEmail", localARN("ses", "identity/"+identity), map[string]any{"ses:FromAddress": sent.from})
				need("ses:SendRawEmail", localARN("ses", "identity/"+identity), map[string]any{"ses:FromAddress": sent.from})
			}
		}
	case strings.HasPrefix(c.path, "/v2/email/identities/"):
		need("ses:GetEmailIdentity", localARN("ses", "identity/"+path.Base(c.path)), nil)
	case c.service == "secretsmanager":
		need(action, localARN("secretsmanager", "secret:"+c.params.Get("SecretId")+"-AbCdEf"), nil)
	case c.service == "ssm":
		need(action, localARN("ssm", "parameter"+c.params.Get("Name")), nil)
	case action == "lambda:InvokeFunctionUrl":
		need(action, localARN("lambda", "function:"+c.path), map[string]any{"lambda:FunctionUrlAuthType": "AWS_IAM"})
		need("lambda:InvokeFunction", localARN("lambda", "function:"+c.path), map[string]any{"lambda:InvokedViaFunctionUrl": "true"})
	case invocation.MatchString(c.path):
		need("lambda:InvokeFunction", localARN("lambda", "function:"+invocation.FindStringSubmatch(c.path)[1]), nil)
	case c.path == "/v2/email/account":
		need("ses:GetAccount", "*", nil)
	case c.service == "servicequotas":
		need(action, "*", nil)
	}
	return requests
}

// allAllowed has iam-simulate judge every call that a function or a runner has
// made, and returns the actions that each role used.
func (s *site) allAllowed(t *testing.T) map[string][]string {
	calls := s.recorded(func(c call) bool {
		return strings.HasPrefix(c.role, s.role("")) && c.role != s.role("plan") && c.role != s.role("apply")
	})
	distinct, used := map[string]iamsim.Request{}, map[string][]string{}
	for _, c := range calls {
		requests := s.needs(c)
		if len(requests) == 0 {
			t.Errorf("%s made a call that this test cannot judge: %s %s %s %s", c.role, c.service, c.method, c.path, c.action)
		}
		for _, request := range requests {
			distinct[request.String()] = request
			if part := strings.TrimPrefix(c.role, s.role("")); !slices.Contains(used[part], request.Action) {
				used[part] = append(used[part], request.Action)
			}
		}
	}
	if len(distinct) == 0 {
		t.Fatal("no call was recorded")
	}
	iamsim.Expect(t, slices.Collect(maps.Values(distinct)), nil)
	t.Logf("%d calls needed %d distinct permissions", len(calls), len(distinct))
	return used
}

// What each site's scenarios must have used.
var (
	usedOnFargate = map[string][]string{
		"broker":    {"kms:Sign"},
		"web":       {"kms:GetPublicKey"},
		"review":    {"s3:GetObject"},
		"events":    {"states:DescribeExecution", "states:StartExecution", "s3:DeleteObject"},
		"scheduler": {"lambda:InvokeFunction"},
		"job-drift": {"lambda:InvokeFunctionUrl"},
	}
	usedOnCodeBuild = map[string][]string{
		"steps":      {"dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem", "s3:GetObject", "states:SendTaskSuccess", "sqs:SendMessage", "secretsmanager:GetSecretValue", "sts:AssumeRole"},
		"review":     {"dynamodb:PutItem"},
		"broker":     {"sts:AssumeRole", "secretsmanager:GetSecretValue", "ssm:GetParameter", "s3:PutObject"},
		"web":        {"states:StartExecution", "states:SendTaskSuccess", "s3:PutObject", "lambda:InvokeFunction", "sqs:SendMessage", "secretsmanager:GetSecretValue"},
		"events":     {"states:StartExecution", "ses:SendRawEmail", "sqs:SendMessage", "sts:AssumeRole"},
		"codecommit": {"codecommit:GitPull", "codecommit:PostCommentForPullRequest", "codecommit:UpdatePullRequestApprovalState"},
		"job-apply":  {"s3:GetObject", "lambda:InvokeFunctionUrl"},
	}
)

func (s *site) leastPrivilege(t *testing.T, want map[string][]string) {
	used := s.allAllowed(t)
	for role, actions := range want {
		slices.Sort(used[role])
		t.Logf("%s used %s", role, strings.Join(used[role], " "))
		for _, action := range actions {
			if !slices.Contains(used[role], action) {
				t.Errorf("%s was never seen to use %s, so the recording has a gap", role, action)
			}
		}
	}
}

// nothingMore asks for what signing, sharing and pruning need, as those who must not have it.
func (s *site) nothingMore(t *testing.T) {
	bucket := s.template.OfType("AWS::S3::Bucket")[0].ARN
	var refused []iamsim.Request
	refuse := func(role, action, resource string) {
		request := iamsim.From(s.template, rolePrefix+s.role(role), action, resource)
		if role == "plan" || role == "apply" {
			// Their managed policies are not in the template, so they get the widest.
			request.Policies = append(request.Policies, anything)
		}
		refused = append(refused, request)
	}
	outsiders := []string{"plan", "apply", "scheduler"}
	for _, kind := range job.Kinds {
		outsiders = append(outsiders, "job-"+string(kind))
		for _, function := range []string{"events", "web", "broker"} {
			refuse("job-"+string(kind), "lambda:InvokeFunction", localARN("lambda", "function:"+s.name+"-"+function))
		}
	}
	for _, role := range outsiders {
		for _, key := range []string{"/providers/p", "/modules/m", "/runs/uploads/u"} {
			refuse(role, "s3:GetObject", bucket+key)
			refuse(role, "s3:PutObject", bucket+key)
		}
		refuse(role, "dynamodb:PutItem", s.template.OfType("AWS::DynamoDB::Table")[0].ARN)
	}
	for _, role := range append(outsiders, "steps", "review", "web") {
		refuse(role, "kms:Sign", s.keyARN("SIGN_VERIFY"))
		refuse(role, "s3:DeleteObject", bucket+"/runs/r/plan")
	}
	refuse("events", "kms:Sign", s.keyARN("SIGN_VERIFY"))
	refuse("events", "s3:DeleteObjectVersion", bucket+"/runs/r/plan")
	for _, key := range []string{"/state/s", "/errored/e", "/providers/p", "/modules/m"} {
		refuse("events", "s3:DeleteObject", bucket+key)
	}
	iamsim.Expect(t, nil, refused)
}

var anything = json.RawMessage(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}`)

// sessionPolicy gives the policy that the broker really sent to a role that may do anything.
func (s *site) sessionPolicy(t *testing.T) {
	sessions := s.recorded(func(c call) bool {
		return c.action == "AssumeRole" && c.params.Get("RoleArn") == rolePrefix+s.role("plan") && !strings.Contains(c.params.Get("RoleSessionName"), "doctor")
	})
	if len(sessions) == 0 {
		t.Fatal("no plan session was minted")
	}
	trustsAll := json.RawMessage(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "` + account + `"}}]}`)
	may := func(action, resource string) iamsim.Request {
		request := iamsim.Request{
			Role: rolePrefix + "wide", Action: action, Resource: resource,
			Policies: []json.RawMessage{anything}, SessionPolicy: json.RawMessage(sessions[0].params.Get("Policy")),
		}
		if action == "sts:AssumeRole" {
			request.ResourcePolicy = trustsAll
		}
		return request
	}
	refused := []iamsim.Request{
		may("states:GetExecutionHistory", localARN("states", "execution:"+s.name+":run")),
		may("states:GetExecutionHistory", localARN("states", "execution:"+s.name+"/Stacks:child")),
		may("s3:GetObject", s.template.OfType("AWS::S3::Bucket")[0].ARN+"/runs/plan"),
		may("ecs:DescribeTasks", localARN("ecs", "task/"+s.name+"-jobs/id")),
		may("secretsmanager:GetSecretValue", localARN("secretsmanager", "secret:team/git-AbCdEf")),
		may("secretsmanager:GetSecretValue", localARN("secretsmanager", "secret:team/app-AbCdEf")),
		may("ssm:GetParameter", localARN("ssm", "parameter/team/api-key")),
		may("ssm:GetParametersByPath", localARN("ssm", "parameter/team")),
		may("s3:GetObject", "arn:aws:s3:::"+s.template.OfType("AWS::Lambda::Function")[0].Properties.At("Code.S3Bucket").String()+"/function.zip"),
		may("cloudformation:UpdateStack", localARN("cloudformation", "stack/"+s.name+"/id")),
		may("sts:AssumeRole", rolePrefix+s.role("apply")),
		may("sts:AssumeRole", rolePrefix+"shared-write"),
	}
	for kind, action := range map[string]string{
		"AWS::CodeBuild::Project": "codebuild:BatchGetBuilds", "AWS::DynamoDB::Table": "dynamodb:Scan", "AWS::Lambda::Function": "lambda:GetFunction",
		"AWS::Logs::LogGroup": "logs:FilterLogEvents", "AWS::SQS::Queue": "sqs:ReceiveMessage", "AWS::StepFunctions::StateMachine": "states:ListExecutions",
	} {
		for _, resource := range s.template.OfType(kind) {
			refused = append(refused, may(action, resource.ARN))
		}
	}
	iamsim.Expect(t, []iamsim.Request{
		may("s3:GetObject", "arn:aws:s3:::"+s.name+"-team-state/key"),
		may("lambda:GetFunction", localARN("lambda", "function:checkout")),
		may("secretsmanager:GetSecretValue", localARN("secretsmanager", "secret:team/github-AbCdEf")),
		may("sts:AssumeRole", rolePrefix+"shared-read"),
	}, refused)
}
