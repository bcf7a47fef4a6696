package lambda

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const (
	machineARN = "arn:aws:states:us-east-1:111111111111:stateMachine:stepform"
	role       = "arn:aws:iam::111111111111:role/"
	session    = "arn:aws:sts::111111111111:assumed-role/"
)

// start opens a deployment whose every call to AWS goes to aws.
func start(t *testing.T, aws http.HandlerFunc) *Deployment {
	awsenv.Serve(t, aws)
	for name, value := range map[string]string{
		"TABLE": "records", "BUCKET": "objects", "KEY": "key", "STATE_MACHINE": machineARN, "QUEUE": "queue",
		"RUNNER_ROLES": "preview=job-preview,apply=job-apply", "PLAN_ROLE": role + "plan", "APPLY_ROLE": role + "apply",
	} {
		t.Setenv("STEPFORM_"+name, value)
	}
	config, err := deployment.Parse("d.yaml", []byte(`version: 1
url: https://stepform.example.com
admins: ["`+role+`job-*", "`+role+`Admin"]
rules: [{match: a, plan_role: "`+role+`read", apply_role: "`+role+`write"}, {match: b}]`))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	data, _ := json.Marshal(config)
	if err := os.WriteFile(filepath.Join(dir, "deployment.json"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	d, err := open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// withEmptyTable answers for DynamoDB, which is asked whether a caller is suspended.
func withEmptyTable(others http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.Header.Get("X-Amz-Target"), "DynamoDB") {
			fmt.Fprint(w, "{}")
			return
		}
		others(w, r)
	}
}

func refuseAll(code *string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"__type": "`+*code+`"}`, http.StatusBadRequest)
	}
}

func event[T any](t *testing.T, text string) (event T) {
	if err := json.Unmarshal([]byte(text), &event); err != nil {
		t.Fatal(err)
	}
	return event
}

func TestStartUp(t *testing.T) {
	d := start(t, func(_ http.ResponseWriter, r *http.Request) { t.Error("start-up called AWS:", r.Header) })
	if rules := d.access.Config.Rules; rules[0].PlanRole != role+"read" || rules[1].PlanRole != role+"plan" || rules[1].ApplyRole != role+"apply" {
		t.Errorf("got %+v", rules)
	}
	if got := d.own.ApplyRoles; len(got) != 2 {
		t.Errorf("sessions are kept from %v", got)
	}
	t.Setenv("STEPFORM_TABLE", "")
	if _, err := open(t.Context(), t.TempDir()); err == nil || err.Error() != "STEPFORM_TABLE is not set" {
		t.Errorf("got %v", err)
	}
}

func TestMachineTranslatesErrors(t *testing.T) {
	var code string
	m := start(t, refuseAll(&code)).control.Steps.Machine
	for _, code = range []string{"TaskTimedOut", "TaskDoesNotExist", "InvalidToken", "ExecutionAlreadyExists", "ExecutionDoesNotExist", "AccessDeniedException"} {
		started, woken := m.Start(t.Context(), "run", []byte("{}")), m.Wake(t.Context(), "token", []byte("{}"))
		_, described := m.Running(t.Context(), "run")
		if (started == nil) != (code == "ExecutionAlreadyExists") || woken == nil || described == nil ||
			errors.Is(woken, steps.ErrTokenGone) != (strings.HasPrefix(code, "Task") || code == "InvalidToken") ||
			errors.Is(described, steps.ErrNoExecution) != (code == "ExecutionDoesNotExist") {
			t.Errorf("%s: got %v; %v; %v", code, started, woken, described)
		}
	}
}

func TestOnlyOwnRunnersHaveAKind(t *testing.T) {
	d := start(t, http.NotFound)
	for identity, want := range map[string]broker.Caller{
		session + "job-preview/AWSCodeBuild-1":               {Kind: job.Preview, Session: "AWSCodeBuild-1"},
		session + "job-apply/0a1b":                           {Kind: job.Apply, Session: "0a1b"},
		session + "Admin/job-apply":                          {},
		"arn:aws:sts::999999999999:assumed-role/job-apply/a": {},
		"arn:aws:iam::111111111111:user/job-apply/a":         {},
		"": {},
	} {
		if got, err := d.runner(identity); got != want || (err == nil) != (want.Kind != "") {
			t.Errorf("%s: got %+v, %v", identity, got, err)
		}
	}
}

func TestNoURLRequestRunsDoctor(t *testing.T) {
	code := "AccessDenied"
	handle := Broker(start(t, refuseAll(&code)))
	if answer, _ := handle(t.Context(), event[BrokerEvent](t, `{"doctor": true}`)); len(answer.Checks) != 4 || answer.HTTPResponse != nil {
		t.Errorf("invoked directly: %+v", answer)
	}
	answer, _ := handle(t.Context(), event[BrokerEvent](t, `{"doctor": true, "rawPath": "/v1/claim", "body": "{\"doctor\": true}", "requestContext": {"http": {"method": "POST"}}}`))
	if text, _ := json.Marshal(answer); answer.Checks != nil || !strings.HasPrefix(string(text), `{"statusCode":403,`) {
		t.Errorf("through the URL: %s", text)
	}
}

func TestEventsReportEachFailure(t *testing.T) {
	code := "AccessDeniedException"
	handle := Events(start(t, refuseAll(&code)))
	status := func(id, machine, status string) string {
		return fmt.Sprintf(`{"messageId": %q, "body": %q}`, id,
			fmt.Sprintf(`{"detail": {"stateMachineArn": %q, "name": "20260101-000000-000aaaa", "status": %q}}`, machine, status))
	}
	response, err := handle(t.Context(), event[Event](t, `{"Records": [`+strings.Join([]string{
		status("child", machineARN+"/Stacks", "FAILED"), status("running", machineARN, "RUNNING"),
		status("unreadable table", machineARN, "ABORTED"), `{"messageId": "junk", "body": "{}"}`,
		fmt.Sprintf(`{"messageId": "chores", "body": %q}`, tasksMessage), fmt.Sprintf(`{"messageId": "incurable", "body": %q}`, `{"source": "aws.codecommit"}`),
	}, ",")+`]}`))
	if got := fmt.Sprint(response.BatchItemFailures); err != nil || got != "[{unreadable table} {junk}]" {
		t.Errorf("got %s, %v", got, err)
	}
	for _, scheduled := range []Event{{Sweep: true}, {Tick: true}} {
		if _, err := handle(t.Context(), scheduled); err == nil {
			t.Errorf("a failure of %+v raises no alarm", scheduled)
		}
	}
}

func TestSignIn(t *testing.T) {
	var caller string
	sts := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Stepform-Audience") != "stepform.example.com" {
			http.Error(w, `<R><Error><Code>SignatureDoesNotMatch</Code></Error></R>`, http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<R><GetCallerIdentityResult><Arn>%s</Arn></GetCallerIdentityResult></R>`, caller)
	}
	for name, want := range map[string]string{"Admin": `"admin":true`, "job-preview": "a runner cannot sign in", "Other": "does not know " + session + "Other/a"} {
		web := Web(start(t, withEmptyTable(sts)))
		token, err := awsutil.TokenSource("stepform.example.com")(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		caller = session + name + "/a"
		request := event[HTTPRequest](t, `{"rawPath": "/api/v1/whoami", "headers": {"authorization": "Bearer `+token+`"},
			"requestContext": {"domainName": "id.lambda-url.us-east-1.on.aws", "http": {"method": "GET"}}}`)
		response, _ := web(t.Context(), request)
		if body, _ := base64.StdEncoding.DecodeString(response.Body); !strings.Contains(string(body), want) {
			t.Errorf("%s: got %d %s", name, response.StatusCode, body)
		}
	}
}
