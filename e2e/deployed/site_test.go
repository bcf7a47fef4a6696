//go:build deployed

package deployed

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/testkit/cfn"
)

// site is one deployment in the rig.
type site struct {
	*rig
	name string
	// template is all that cdk synthesized, with what moto cannot create.
	template  *cfn.Template
	functions map[string]*function
	// urls has the local address of each function that has a URL.
	urls map[string]string
	*engine
	// engineEnv takes providers from a mirror.
	engineEnv []string
	// intercept, when set, sees each job before it starts, and fails it with an error.
	intercept atomic.Pointer[func(launch) error]
	// fixedPath is held by the job that uses the one directory in which plans are made and applied.
	fixedPath sync.Mutex
}

func (r *rig) binaries() string { return filepath.Join(r.dir, "bin") }

// build makes the programs for this machine, and the CDK app.
func (r *rig) build() error {
	cmd := exec.CommandContext(r.ctx, "go", "build", "-ldflags=-s -w", "-o", r.binaries()+"/",
		"./functions/...", "./container", "./cmd/stepform", "./infra/app")
	cmd.Dir = testkit.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return os.Rename(filepath.Join(r.binaries(), "container"), filepath.Join(r.binaries(), "runner"))
}

func (r *rig) cdk(t *testing.T, args ...string) {
	t.Helper()
	// With a home of its own, jsii would unpack all of CDK again.
	cache, err := os.UserCacheDir()
	check(t, err)
	env := r.env(operator, "HOME="+r.dir, "JSII_RUNTIME_PACKAGE_CACHE_ROOT="+filepath.Join(cache, "aws", "jsii", "package-cache"), "STEPFORM_BINARIES="+r.binaries(),
		"AWS_ENDPOINT_URL_S3_FOR_CLOUDFORMATION="+strings.Replace(r.url, "127.0.0.1", "localhost", 1),
		"CDK_DISABLE_CLI_TELEMETRY=true", "CDK_DISABLE_VERSION_CHECK=true", "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION=20")
	check(t, r.run("cdk", r.dir, env, append([]string{testkit.Program(t, "cdk"), "--no-notices"}, args...)))
}

// deploy runs cdk deploy on a deployment.yaml whose name has no hyphen.
func (r *rig) deploy(t *testing.T, name, config string, engineEnv ...string) *site {
	s := &site{rig: r, name: name, functions: map[string]*function{}, urls: map[string]string{}, engineEnv: engineEnv}
	s.cdkDeploy(t, config)
	for _, u := range s.template.OfType("AWS::Lambda::Url") {
		target := s.template.Find("AWS::Lambda::Function", u.Properties.At("TargetFunctionArn").String()).Name
		server := httptest.NewServer(s.functionURL(target, u.Properties.At("AuthType").String()))
		t.Cleanup(server.Close)
		s.urls[target] = server.URL
	}
	for _, f := range s.template.OfType("AWS::Lambda::Function") {
		s.functions[f.Name] = &function{rig: r, name: f.Name}
		s.functions[f.Name].code.Store(s.install(t, f))
	}
	web := s.local(s.template.Outputs["URL"])
	client := &api.Client{URL: web, Token: awsutil.TokenSource(strings.Trim(strings.TrimPrefix(web, "http:"), "/"))}
	s.engine = &engine{Client: client, history: s.motoHistory, traces: map[string][]string{}, repository: "infra"}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sites[name] = s
	return s
}

// update deploys again. No job may be starting.
func (s *site) update(t *testing.T, config string) {
	s.cdkDeploy(t, config)
	for _, f := range s.template.OfType("AWS::Lambda::Function") {
		s.functions[f.Name].code.Store(s.install(t, f))
	}
}

func (s *site) cdkDeploy(t *testing.T, config string) {
	file, assembly := filepath.Join(s.dir, s.name+".yaml"), t.TempDir()
	check(t, os.WriteFile(file, []byte(config), 0o600))
	s.cdk(t, "synth", "--quiet", "--app", filepath.Join(s.binaries(), "app"), "--output", assembly, "--context", "config="+file)
	path := filepath.Join(assembly, s.name+".template.json")
	var err error
	s.template, err = cfn.Load(path, account, awsenv.Region)
	check(t, err)
	s.trim(t, path)
	// moto forgets a parameter that was left to its default.
	s.cdk(t, "deploy", "--app", assembly, "--require-approval", "never", "--method", "direct", "--no-previous-parameters")
}

// local replaces a function's URL, as the template resolves it, with the rig's.
func (s *site) local(text string) string {
	for name, address := range s.urls {
		text = strings.ReplaceAll(text, "https://"+name+".invalid", address)
	}
	return text
}

// inMoto lists the types that moto's CloudFormation creates for the test. It skips
// most others, and its event source mapping would swallow the queue's messages.
var inMoto = []string{
	"AWS::DynamoDB::Table", "AWS::Events::Rule", "AWS::IAM::Policy", "AWS::IAM::Role", "AWS::KMS::Key", "AWS::Lambda::Function",
	"AWS::Logs::LogGroup", "AWS::S3::Bucket", "AWS::SNS::Topic", "AWS::SQS::Queue", "AWS::StepFunctions::StateMachine",
}

// trim takes the other resources out of the template at path, and puts their
// names and ARNs in place of references to them.
func (s *site) trim(t *testing.T, path string) {
	gone := map[string]cfn.Resource{}
	for _, r := range s.template.Resources {
		if !slices.Contains(inMoto, r.Type) || r.Properties.At("PackageType").String() == "Image" {
			gone[r.ID] = r
		}
	}
	var rewrite func(any) any
	rewrite = func(value any) any {
		switch value := value.(type) {
		case []any:
			for i := range value {
				value[i] = rewrite(value[i])
			}
		case map[string]any:
			raw, _ := json.Marshal(value)
			if r, ok := gone[cfn.Parse(string(raw)).At("Fn::GetAtt.0").String()]; ok {
				return cmp.Or(r.ARN, r.Name)
			}
			if r, ok := gone[cfn.Parse(string(raw)).At("Ref").String()]; ok {
				if r.Type == "AWS::ECS::TaskDefinition" {
					return r.ARN
				}
				return r.Name
			}
			for key := range value {
				if _, ok := gone[key]; ok || key == "Outputs" {
					delete(value, key)
				} else if names, ok := value[key].([]any); ok && key == "DependsOn" {
					value[key] = slices.DeleteFunc(names, func(id any) bool { return gone[id.(string)].ID != "" })
				} else {
					value[key] = rewrite(value[key])
				}
			}
		}
		return value
	}
	data, err := os.ReadFile(path)
	check(t, err)
	var template any
	check(t, json.Unmarshal(data, &template))
	data, err = json.Marshal(rewrite(template))
	check(t, err)
	check(t, os.WriteFile(path, data, 0o600))
}

// install unpacks the zip that cdk uploaded, and gives it the environment that
// CloudFormation gave the function. An image's entry point is the runner.
func (s *site) install(t *testing.T, resource cfn.Resource) *code {
	p := resource.Properties
	who := principal{strings.TrimPrefix(p.At("Role").String(), rolePrefix), resource.Name}
	env := []string{"AWS_LAMBDA_FUNCTION_NAME=" + resource.Name, "AWS_LAMBDA_FUNCTION_TIMEOUT=" + p.At("Timeout").String()}
	if p.At("PackageType").String() == "Image" {
		for name, value := range p.At("Environment.Variables").Fields() {
			env = append(env, name+"="+s.local(value.String()))
		}
		return &code{program: filepath.Join(s.binaries(), "runner"), env: s.jobEnv(who, env, filepath.Join(s.dir, resource.Name))}
	}

	deployed, err := lambda.NewFromConfig(s.aws).GetFunctionConfiguration(t.Context(), &lambda.GetFunctionConfigurationInput{FunctionName: &resource.Name})
	check(t, err)
	for name, value := range deployed.Environment.Variables {
		// moto has no function URL to refer to.
		if p.At("Environment.Variables."+name).String() == s.template.Outputs["URL"] {
			value = strings.Replace(s.local(s.template.Outputs["URL"]), "http:", "https:", 1)
		}
		env = append(env, name+"="+value)
	}
	data := s.object(t, p.At("Code.S3Bucket").String(), p.At("Code.S3Key").String())
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	dir, err := os.MkdirTemp(s.dir, resource.Name)
	check(t, err)
	check(t, os.CopyFS(dir, archive))
	return &code{program: filepath.Join(dir, p.At("Handler").String()), env: s.env(who, env...)}
}

func (r *rig) object(t *testing.T, bucket, key string) []byte {
	t.Helper()
	object, err := r.s3().GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucket), Key: aws.String(key)})
	check(t, err)
	defer object.Body.Close()
	data, err := io.ReadAll(object.Body)
	check(t, err)
	return data
}

// jobEnv adds what a runner's machine has to the template's variables.
func (s *site) jobEnv(who principal, variables []string, disk string) []string {
	return s.env(who, slices.Concat(variables, s.engineEnv, []string{"TMPDIR=" + s.dir, "STEPFORM_WORK_DIR=" + filepath.Join(disk, "work")})...)
}
