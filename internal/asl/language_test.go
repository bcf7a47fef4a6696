package asl

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stepform/stepform/statemachine/definition"
)

func sample(t *testing.T) environment {
	t.Helper()
	input, err := decode([]byte(`{"n": 2, "big": 12345678901234567890, "s": "a*<é>", "null": null, "yes": true,
		"when": "2020-01-01T01:00:00+01:00", "list": [1, 2, 2.0, 4], "o": {"z": 1, "a b": [true]}, "rows": [{"k": 1}, {}, {"k": 3}]}`))
	must(t, err)
	return environment{input: input}
}

func TestExpressions(t *testing.T) {
	env := sample(t)
	const fails = ""
	for text, want := range map[string]string{
		`$.big`:           `12345678901234567890`,
		`$.null`:          `null`,
		`$.o['a b'][0]`:   `true`,
		`$["o"].z`:        `1`,
		`$.list[-1]`:      `4`,
		`$.list[1:3]`:     `[2,2.0]`,
		`$.list[-1:]`:     `[4]`,
		`$.list[3:1]`:     `[]`,
		`$.rows[*].k`:     `[1,3]`,
		`$.o.*`:           `[1,[true]]`,
		`$.absent.too[*]`: `[]`,
		`$.absent`:        fails,
		`$.list[4]`:       fails,
		`$.n.deeper`:      fails,

		`States.Array()`: `[]`,
		`States.Array( 'a,b)' , -1.5, null, $.o['a b'], States.Array(true) )`: `["a,b)",-1.5,null,[true],[true]]`,
		`States.Format('\{\} it\'s {} \\ {}', $.s, $.o)`:                      `"{} it's a*<é> \\ {z=1, a b=[true]}"`,
		`States.ArrayLength(States.StringSplit(States.UUID(), '-'))`:          `5`,
		`States.JsonMerge($.o, States.StringToJson('{"z": 2}'), false)`:       `{"z":2,"a b":[true]}`,

		`States.Format('{} {}', 1)`:          fails,
		`States.JsonToString($.o)`:           `"{\"z\":1,\"a b\":[true]}"`,
		`States.StringToJson(' ')`:           `null`,
		`States.StringToJson('1 2')`:         fails,
		`States.JsonMerge($.o, $.o, true)`:   fails,
		`States.JsonMerge($.o, 1, false)`:    fails,
		`States.ArrayContains($.list, 4.0)`:  `true`,
		`States.ArrayContains($.list, '4')`:  `false`,
		`States.ArrayGetItem($.list, 3)`:     `4`,
		`States.ArrayGetItem($.list, -1)`:    fails,
		`States.ArrayPartition($.list, 3)`:   `[[1,2,2.0],[4]]`,
		`States.ArrayPartition($.list, 0)`:   fails,
		`States.ArrayRange(5, 0, -2)`:        `[5,3,1]`,
		`States.ArrayRange(0, 1000, 1)`:      fails,
		`States.ArrayRange(0, 1, 0)`:         fails,
		`States.ArrayUnique($.list)`:         `[1,2,4]`,
		`States.Base64Encode('é')`:           `"w6k="`,
		`States.Base64Decode('w6k=')`:        `"é"`,
		`States.Base64Decode('!')`:           fails,
		`States.Hash('abc', 'MD5')`:          `"900150983cd24fb0d6963f7d28e17f72"`,
		`States.Hash('abc', 'CRC')`:          fails,
		`States.MathAdd(2.5, -0.5)`:          `3`,
		`States.MathAdd($.s, 1)`:             fails,
		`States.MathRandom(3, 4)`:            `3`,
		`States.MathRandom(3, 3)`:            fails,
		`States.StringSplit('/a-b//', '/-')`: `["a","b"]`,
	} {
		e, err := parseDynamic(text)
		must(t, err)
		v, err := e.eval(env)
		if got := string(encode(v)); (err != nil) != (want == fails) || err == nil && got != want {
			t.Errorf("%s: got %s, %v; want %q", text, got, err, want)
		}
	}
}

func TestConditions(t *testing.T) {
	env := sample(t)
	const absent = `{"Variable": "$.absent", "IsNull": true}`
	for rule, want := range map[string]any{
		`"Variable": "$.n", "NumericEquals": 2.0`:                                 true,
		`"Variable": "$.n", "NumericLessThan": 2`:                                 false,
		`"Variable": "$.n", "NumericLessThanEquals": 2`:                           true,
		`"Variable": "$.n", "NumericGreaterThanPath": "$.list[0]"`:                true,
		`"Variable": "$.n", "StringEquals": "2"`:                                  false,
		`"Variable": "$.s", "StringGreaterThanEquals": "B"`:                       true,
		`"Variable": "$.s", "StringMatches": "a\\**>"`:                            true,
		`"Variable": "$.s", "StringMatches": "a.*"`:                               false,
		`"Variable": "$.yes", "BooleanEquals": true`:                              true,
		`"Variable": "$.null", "BooleanEquals": false`:                            false,
		`"Variable": "$.when", "TimestampEquals": "2020-01-01T00:00:00Z"`:         true,
		`"Variable": "$.s", "IsTimestamp": false`:                                 true,
		`"Variable": "$.null", "IsPresent": true`:                                 true,
		`"Variable": "$.absent", "IsPresent": false`:                              true,
		`"Not": {"Variable": "$.n", "IsNumeric": true}`:                           false,
		`"And": [{"Variable": "$.absent", "IsPresent": true}, ` + absent + `]`:    false,
		`"Or": [{"Variable": "$.s", "IsString": true}, ` + absent + `]`:           true,
		`"Or": [{"Variable": "$.s", "IsBoolean": true}, ` + absent + `]`:          "error",
		`"Variable": "$.n", "NumericEqualsPath": "$.absent", "Comment": "absent"`: "error",
	} {
		def, err := Load([]byte(machine(`"A": {"Type": "Choice", "Choices": [{` + rule + `, "Next": "Yes"}], "Default": "No"},
			"Yes": {"Type": "Succeed"}, "No": {"Type": "Succeed"}`)))
		must(t, err)
		next, err := def.states["A"].choose(env)
		var got any = next == "Yes"
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%s: got %v, want %v", rule, got, want)
		}
	}
}

func TestLoadNamesWhatItRefuses(t *testing.T) {
	state := func(kind, fields string) string { return machine(`"A": {"Type": "` + kind + `", ` + fields + `}`) }
	pass := func(fields string) string { return state("Pass", `"End": true, `+fields) }
	task := func(fields string) string { return state("Task", `"Resource": "r", "End": true, `+fields) }
	const branch = `"StartAt": "B", "States": {"B": {"Type": "Succeed"}}`
	items := func(fields string) string { return state("Map", `"End": true, "ItemProcessor": {`+branch+fields) }
	rule := func(fields string) string { return state("Choice", `"Choices": [{"Next": "A", `+fields+`}]`) }
	for text, want := range map[string]string{
		`{`:                                  `unexpected end`,
		`[]`:                                 `not a JSON object`,
		`{}`:                                 `StartAt is missing`,
		`{"QueryLanguage": "JSONata"}`:       `QueryLanguage "JSONata" is not supported`,
		state("Sleep", `"End": true`):        `state "A": Type "Sleep" is not supported`,
		state("Pass", `"Next": "B"`):         `state "A": Next names "B"`,
		state("Pass", `"Next": "A"`):         `leads to no final state`,
		state("Wait", `"End": true`):         `state "A": Seconds is missing`,
		pass(`"Next": "A"`):                  `state "A": Next cannot be used with End`,
		pass(`"Assign": {}`):                 `state "A": Assign is not supported`,
		pass(`"Result": 1, "Result": 2`):     `state "A": Result is given twice`,
		pass(`"InputPath": "$variable"`):     `state "A": InputPath: path "$variable" is not supported`,
		pass(`"InputPath": "$..a"`):          `state "A": InputPath: path "$..a" is not supported`,
		pass(`"InputPath": "$[?(@.a)]"`):     `is not supported from "[?(@.a)]" on`,
		pass(`"ResultPath": "$[*]"`):         `state "A": ResultPath must name one place`,
		pass(`"Parameters": {"a.$": 1}`):     `state "A": Parameters: "a.$": 1 is neither`,
		task(`"Credentials": {}`):            `state "A": Credentials is not supported`,
		task(`"TimeoutSeconds": 0`):          `state "A": TimeoutSeconds must be a whole number from 1`,
		task(`"HeartbeatSeconds": 5`):        `state "A": HeartbeatSeconds needs a Resource`,
		task(`"Catch": [{"Next": "A"}]`):     `state "A": Catch[0].ErrorEquals must list`,
		items(`}, "ItemReader": {}`):         `state "A": ItemReader is not supported`,
		items(`}, "Label": "inline"`):        `state "A": Label is not supported`,
		rule(`"Variable": "$"`):              `state "A": Choices[0].Variable has no comparison`,
		rule(`"Variable": "$", "Is": 1`):     `state "A": Choices[0].Is is not supported`,
		rule(`"Not": {"IsNull": true}`):      `state "A": Choices[0].Not.Variable is missing`,
		rule(`"Variable": "$", "IsNull": 1`): `state "A": Choices[0].IsNull must be true or false`,

		pass(`"Parameters": {"a.$": "States.Nope()"}`):                             `States.Nope is not a supported function`,
		pass(`"Parameters": {"a.$": "States.MathRandom(1, 2, 3)"}`):                `cannot take 3 arguments`,
		pass(`"Parameters": {"a.$": "States.Array(1"}`):                            `expected a comma`,
		task(`"TimeoutSeconds": 1, "TimeoutSecondsPath": "$"`):                     `TimeoutSeconds cannot be used with TimeoutSecondsPath`,
		task(`"Retry": [{"ErrorEquals": ["States.ALL"]}, {"ErrorEquals": ["E"]}]`): `Retry[0].ErrorEquals may hold States.ALL only`,
		machine(`"A": {"Type": "Succeed"}, "B": {"Type": "Succeed"}`):              `States.B cannot be reached`,

		items(`, "ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "EXPRESS"}}`): `ExecutionType "EXPRESS" is not supported`,
		state("Parallel", `"End": true, "Branches": [{`+branch+`}, {`+branch+`}]`):         `B is the name of two states`,
	} {
		if _, err := Load([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestRetryDelays(t *testing.T) {
	r := retrier{interval: 2, rate: 1.5, maxDelay: 5}
	for used, want := range map[int]float64{0: 2, 1: 3, 2: 4.5, 3: 5, 99999: 5} {
		if got := r.delay(used); got != want {
			t.Errorf("delay %d is %v, want %v", used, got, want)
		}
	}
	r.jitter = true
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
		{statesDataLimit, &Error{Name: statesDataLimit}, true},
		{statesRuntime, &Error{Name: statesRuntime}, false},
		{statesTaskFailed, &Error{Name: "Busy"}, true},
		{statesTaskFailed, errHeartbeat, false},
		{statesTimeout, errHeartbeat, true},
		{statesHeartbeatTimeout, errHeartbeat, true},
		{statesHeartbeatTimeout, &Error{Name: statesTimeout}, false},
	} {
		if got := (errorNames{c.rule}).match(c.err); got != c.match {
			t.Errorf("%s against %v: got %v", c.rule, c.err, got)
		}
	}
}

// FuzzLoad checks that no definition panics, and that encode keeps a document's meaning.
func FuzzLoad(f *testing.F) {
	f.Add(definition.JSON)
	f.Add([]byte(machine(`"A": {"Type": "Fail", "CausePath": "States.Format('\\{\u0001{}', $['a'][1:].*)"}`)))
	f.Fuzz(func(t *testing.T, text []byte) {
		_, _ = Load(text)
		if v, err := decode(text); err == nil && json.Unmarshal(text, new(any)) == nil {
			sameJSON(t, encode(v), string(text))
		}
	})
}
