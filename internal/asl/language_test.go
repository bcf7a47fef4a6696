package asl

import (
	"strings"
	"testing"
)

func TestTemplates(t *testing.T) {
	const input, fails = `{"big": 12345678901234567890, "s": "a<é>", "null": null, "o": {"z": [1]}}`, ""
	for text, want := range map[string]string{
		`{}`: `{}`,
		`{"a.$": "$.big", "b.$": "$.s", "c.$": "$.null"}`:   `{"a":12345678901234567890,"b":"a<é>","c":null}`,
		`{"a": [{"b.$": "$.o.z"}, "$.s", 1.50], "c": null}`: `{"a":[{"b":[1]},"$.s",1.50],"c":null}`,
		`{"a.$": "$$.Task.Token"}`:                          `{"a":"token"}`,
		`{"a.$": "$.absent"}`:                               fails,
		`{"a": [{"b.$": "$.big.deeper"}]}`:                  fails,
	} {
		var parameters template
		must(t, parameters.UnmarshalJSON([]byte(text)))
		if got, err := parameters.fill([]byte(input), "token"); (err != nil) != (want == fails) || err == nil && string(got) != want {
			t.Errorf("%s: got %s, %v; want %q", text, got, err, want)
		}
	}
}

func TestLoadNamesWhatItRefuses(t *testing.T) {
	state := func(kind, fields string) string { return machine(`"A": {"Type": "` + kind + `", ` + fields + `}`) }
	pass := func(fields string) string { return state("Pass", `"End": true, `+fields) }
	task := func(fields string) string { return state("Task", `"Resource": "r", "End": true, `+fields) }
	const branch = `"StartAt": "B", "States": {"B": {"Type": "Pass", "End": true}}`
	items := func(fields string) string { return state("Map", `"End": true, "ItemProcessor": {`+branch+fields) }
	rule := func(fields string) string { return state("Choice", `"Choices": [{"Next": "A", `+fields+`}]`) }
	for text, want := range map[string]string{
		`{`:                            `unexpected EOF`,
		`[]`:                           `wrong type`,
		`{}`:                           `StartAt names ""`,
		`{"QueryLanguage": "JSONata"}`: `QueryLanguage is not supported`,
		`{"TimeoutSeconds": 1}`:        `TimeoutSeconds is not supported`,

		state("Parallel", `"End": true`): `state "A": the Type "Parallel" is not supported`,
		state("Fail", `"Error": "E"`):    `state "A": the Type "Fail" is not supported`,
		state("Pass", `"Next": "B"`):     `state "A": a Next or Default names "B"`,
		state("Pass", `"Next": "A"`):     `leads to no final state`,
		state("Wait", `"End": true`):     `state "A": it has no Seconds`,
		state("Wait", `"Seconds": -1`):   `state "A": Seconds: `,
		state("Task", `"End": true`):     `state "A": it has no Resource`,

		pass(`"Next": "A"`):              `state "A": it has both Next and End`,
		pass(`"Parameters": {}`):         `state "A": Parameters is not supported in a Pass`,
		pass(`"result": 1`):              `state "A": result is not supported`,
		pass(`"Result": 1, "Result": 2`): `duplicate object member name "Result"`,

		task(`"InputPath": "$"`):                           `state "A": InputPath is not supported`,
		task(`"HeartbeatSeconds": 5`):                      `state "A": HeartbeatSeconds is not supported`,
		task(`"OutputPath": null`):                         `state "A": a null OutputPath is not supported`,
		task(`"OutputPath": "$variable"`):                  `state "A": OutputPath: the path "$variable" is not supported`,
		task(`"OutputPath": "$.a[0]"`):                     `state "A": OutputPath: the path "$.a[0]" is not supported`,
		task(`"ResultPath": "$.a.b"`):                      `state "A": ResultPath: a path of more than one name`,
		task(`"Parameters": 1`):                            `state "A": Parameters: it must be an object`,
		task(`"Parameters": {"a.$": 1}`):                   `state "A": Parameters: "a.$": the path "1" is not supported`,
		task(`"Parameters": {"a.$": "States.UUID()"}`):     `the path "States.UUID()" is not supported`,
		task(`"Parameters": {"a.$": "$$.Execution.Name"}`): `the path "$$.Execution.Name" is not supported`,
		task(`"Parameters": {"a.$": "$$.Task.Token"}`):     `only a Resource that ends in .waitForTaskToken`,
		task(`"Parameters": {"a.$": "$", "a": 1}`):         `"a" is given twice`,
		task(`"Catch": [{"Next": "A"}]`):                   `state "A": ErrorEquals must list`,
		task(`"Retry": [{"Assign": {}}]`):                  `state "A": Retry/0/Assign is not supported`,
		task(`"Retry": [{"IntervalSeconds": 0}]`):          `out of its range`,
		task(`"Retry": [{"JitterStrategy": "SOME"}]`):      `must be NONE or FULL`,

		task(`"Retry": [{"ErrorEquals": ["States.TaskFailed"]}]`):                  `States.TaskFailed is not supported in ErrorEquals`,
		task(`"Retry": [{"ErrorEquals": ["States.ALL"]}, {"ErrorEquals": ["E"]}]`): `ErrorEquals may hold States.ALL only`,

		items(`}`):                      `must have the Mode DISTRIBUTED`,
		items(`}, "MaxConcurrency": 1`): `state "A": MaxConcurrency is not supported`,
		items(`, "ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "EXPRESS"}}`): `the ExecutionType STANDARD`,

		rule(`"Variable": "$"`):                      `each with a Variable and StringEquals`,
		rule(`"Variable": "$", "IsNull": true`):      `state "A": Choices/0/IsNull is not supported`,
		rule(`"Variable": "$", "StringEquals": 1`):   `state "A": Choices/0/StringEquals has a value of the wrong type`,
		rule(`"Variable": "$", "StringEquals": "a"`): `a Next or Default names ""`,

		machine(`"A": {"Type": "Pass", "End": true}, "B": {"Type": "Pass", "End": true}`): `["B"] cannot be reached`,
		strings.ReplaceAll(mapOf(workTask, ""), `"B"`, `"A"`):                             `a name that no other has`,
	} {
		if _, err := Load([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestRetryDelays(t *testing.T) {
	r := retrier{IntervalSeconds: 2, BackoffRate: 1.5, MaxDelaySeconds: 5}
	for used, want := range map[int]float64{0: 2, 1: 3, 2: 4.5, 3: 5, 99999: 5} {
		if got := r.delay(used); got != want {
			t.Errorf("delay %d is %v, want %v", used, got, want)
		}
	}
	r.JitterStrategy = "FULL"
	if a, b := r.delay(1), r.delay(1); a == b || max(a, b) > 3 {
		t.Errorf("delays with jitter are %v and %v", a, b)
	}
}

func TestErrorMatching(t *testing.T) {
	for _, c := range []struct {
		rule  string
		err   *Error
		match bool
	}{
		{"Busy", &Error{Name: "Other"}, false},
		{statesAll, &Error{}, true},
		{statesAll, &Error{Name: statesTimeout}, true},
		{statesAll, &Error{Name: statesDataLimit}, false},
		{statesAll, &Error{Name: statesRuntime}, false},
		{statesTimeout, &Error{Name: statesTimeout}, true},
	} {
		if got := (errorNames{c.rule}).match(c.err); got != c.match {
			t.Errorf("%s against %v: got %v", c.rule, c.err, got)
		}
	}
}
